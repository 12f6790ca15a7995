//! The parts of the load test that must be fast. `scripts/bench` drives them.

mod converters;
mod cpu;
mod floor;
mod produce;
mod protobuf;
mod workers;
mod workload;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Fills topics with a workload.
    Produce(produce::Args),
    /// Consumes topics to their ends and does nothing with the records.
    Discard(floor::Source),
    /// Times zstd alone on the NDJSON that the topics' first records make.
    Compress(floor::Source),
    /// Prints the topic, partition, offset and timestamp of every record.
    Times(floor::Source),
    /// Compares the rate of one worker with that of two, on records in memory.
    Workers,
    /// Prints the id, type and text of the schemas that the workloads need from a registry.
    Schemas,
    /// Times one worker from records in memory to request bodies, in CPU time.
    Cpu(cpu::Args),
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    match Command::parse() {
        Command::Produce(args) => produce::run(&args),
        Command::Discard(source) => floor::discard(&source),
        Command::Compress(source) => floor::compress(&source),
        Command::Times(source) => floor::times(&source),
        Command::Schemas => Ok(serde_json::to_writer(std::io::stdout(), &workload::registered())?),
        Command::Workers => workers::run(),
        Command::Cpu(args) => cpu::run(&args),
    }
}

type Outcome = Result<(), Box<dyn std::error::Error>>;
