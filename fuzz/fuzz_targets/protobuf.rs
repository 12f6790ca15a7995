//! Any `.proto` file and any bytes give rows or an error, as the plain twin does: never a panic, and never a large allocation.
#![no_main]

use snowsink_decode::{DecodeOptions, fuzzing};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ =
        fuzzing::protobuf(data, DecodeOptions { before_image: data.len() % 2 == 0, ..DecodeOptions::default() });
});
