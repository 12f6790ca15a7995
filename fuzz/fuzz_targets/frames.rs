//! Any frame, header and wrapper gives rows or an error, as the plain twin does.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    snowsink_decode::fuzzing::frames(data);
});
