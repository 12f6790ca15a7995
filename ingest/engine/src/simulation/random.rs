//! Random records, crashes, rebalances and faults, from a seed.
//!
//! `SNOWSINK_SEEDS=17` replays one seed, `SNOWSINK_SEEDS=0..100000` runs a range, and `SNOWSINK_TRACE=1` prints each step.

use std::ops::Range;
use std::time::Duration;

use tokio::time::sleep;

use super::client::Hold;
use super::cluster::{Cluster, Violation, simulate};
use super::log::Log;
use super::world::{Defect, FAULTY_PERIOD};
use crate::settings::Tuning;

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

fn within(seconds: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..seconds * 1000))
}

fn start(cluster: &mut Cluster, most_shards: usize) -> usize {
    let tuning = Tuning {
        memory_bytes: pick(&[4_000, 20_000, 1 << 20]),
        batch_bytes: pick(&[600, 1 << 20]),
        flush_interval: Duration::from_millis(pick(&[50, 1000])),
        channel_bytes_per_second: pick(&[0, 2_000, 20_000_000]),
        commit_timeout: Duration::from_secs(5),
        drain_timeout: Duration::from_secs(5),
        ..Tuning::default()
    };
    cluster.start(fastrand::usize(1..=most_shards), tuning)
}

async fn story(defect: Option<Defect>) -> Result<u64, Violation> {
    let (partitions, most_shards) = (pick(&[1, 1, 2, 3]), pick(&[1, 1, 2, 4]));
    // With shards a lost token rightly stops the partition.
    let loses_tokens = most_shards == 1 && fastrand::u8(..3) == 0;
    let mut rng = fastrand::Rng::new();
    let mut cluster = Cluster::new((0..partitions).map(|_| Log::draw(&mut rng, FAULTY_PERIOD)).collect());
    {
        let world = &mut *cluster.world.get();
        (world.roughness, world.defect) = (rng.u32(..4), defect);
        for (partition, log) in world.logs.iter().enumerate() {
            let unacceptable = log.entries.iter().filter(|_| rng.u8(..40) == 0);
            world.account.unacceptable.extend(unacceptable.map(|entry| (partition, entry.offset)));
        }
    }
    let mut members = vec![start(&mut cluster, most_shards)];
    members.extend((partitions > 1).then(|| start(&mut cluster, most_shards)));
    (0..partitions).for_each(|partition| cluster.assign(partition, pick(&members)));

    for _ in 0..fastrand::u8(..8) {
        sleep(within(4)).await;
        let place = fastrand::usize(..members.len());
        let (victim, owners) = (members[place], cluster.world.get().owners.clone());
        let mut owned: Vec<_> =
            (0..partitions).filter(|partition| owners[*partition] == Some(victim)).collect();
        let mishap = fastrand::u8(..8);
        match mishap {
            0 | 1 => cluster.kill(victim),
            // It will wake up thinking that it is still the owner.
            2 | 3 => cluster.hold(victim, Hold::All),
            4 => {
                cluster.revoke(&owned, victim, false).await;
                cluster.kill(victim);
            }
            // A rebalance, after which it may get the same partition back.
            5 => {
                owned.truncate(1);
                cluster.revoke(&owned, victim, false).await;
            }
            6 if loses_tokens => cluster.world.get().account.lose_channels(),
            _ => cluster.world.get().account.invalidate_a_channel(),
        }
        if mishap < 5 {
            sleep(within(2)).await;
            members[place] = start(&mut cluster, most_shards);
        }
        owned.iter().filter(|_| mishap < 6).for_each(|partition| cluster.assign(*partition, pick(&members)));
        if matches!(mishap, 2 | 3) {
            sleep(within(5)).await;
            cluster.hold(victim, Hold::Nothing);
            sleep(within(5)).await;
            cluster.revoke(&owned, victim, true).await;
            cluster.kill(victim);
        }
    }
    cluster.verdict().await
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SNOWSINK_SEEDS").unwrap_or_else(|_| "0..500".into());
    let number = |text: &str| text.parse::<u64>().expect("SNOWSINK_SEEDS is a number, or FIRST..END");
    match chosen.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&chosen)..number(&chosen) + 1,
    }
}

#[test]
fn no_row_is_lost_or_doubled_whatever_goes_wrong() {
    for seed in seeds() {
        if let Err(violation) = simulate(seed, story(None)) {
            panic!("{violation}; replay with SNOWSINK_SEEDS={seed} SNOWSINK_TRACE=1");
        }
    }
}

#[test]
fn a_seed_replays_step_for_step() {
    let fingerprints = || Vec::from_iter((0..20).map(|seed| simulate(seed, story(None))));
    let first = fingerprints();
    assert_eq!(first, fingerprints());
    assert_ne!(first[0], first[1]);
}

#[test]
fn a_sink_that_resumes_from_the_group_or_commits_on_200_is_caught() {
    for (defect, words) in [(Defect::ResumesFromTheGroup, "twice"), (Defect::CommitsOn200, "is not safe")] {
        let mut violations = (0..200).filter_map(|seed| simulate(seed, story(Some(defect))).err());
        assert!(violations.any(|violation| violation.0.contains(words)), "{defect:?}");
    }
}
