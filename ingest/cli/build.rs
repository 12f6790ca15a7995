//! Routes librdkafka's decompression through the engine's `source/kafka/compressed.rs`.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        for function in ["rd_gz_decompress", "rd_kafka_zstd_decompress", "rd_kafka_lz4_decompress"] {
            println!("cargo::rustc-link-arg=-Wl,--wrap={function}");
        }
    }
}
