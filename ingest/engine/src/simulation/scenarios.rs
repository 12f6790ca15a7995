//! Races that random seeds meet too seldom, played step by step on one partition.

use std::time::Duration;

use super::client::Hold;
use super::cluster::{Cluster, simulate};
use super::log::Log;
use crate::settings::Tuning;

/// Some seeds, since they still decide the delays.
fn play(bursts: &[(u64, usize)], script: impl AsyncFn(&mut Cluster)) {
    for seed in 0..5 {
        let verdict = simulate(seed, async {
            let mut cluster = Cluster::new(vec![Log::of_inserts(bursts)]);
            script(&mut cluster).await;
            cluster.verdict().await
        });
        verdict.unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}

/// Starts a process and gives it the partition, behind the back of its owner.
fn take_over(cluster: &mut Cluster, shards: usize) -> usize {
    let process = cluster.start(shards, Tuning::default());
    cluster.assign(0, process);
    process
}

async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// The later owner has opened only shard 0, so nothing else would keep the former one from its other shards.
#[test]
fn a_later_owners_token_does_not_confirm_a_change_of_shards() {
    play(&[(0, 4), (10, 4), (30, 8)], async |cluster| {
        let first = take_over(cluster, 1);
        wait(8).await;
        cluster.kill(first);
        cluster.world.get().account.stalled = Some("_0");
        let former = take_over(cluster, 2);
        wait(6).await;
        cluster.hold(former, Hold::All);
        take_over(cluster, 1);
        wait(14).await;
        cluster.world.get().account.stalled = None;
        wait(12).await;
        cluster.hold(former, Hold::Nothing);
        wait(15).await;
    });
}

/// The rows that the lookup finds came with a token, after this process had opened its channels without one.
#[test]
fn a_former_owners_first_rows_do_not_stop_a_sharded_partition_for_good() {
    play(&[(0, 4), (30, 8)], async |cluster| {
        let former = cluster.start(1, Tuning::default());
        let owner = take_over(cluster, 2);
        cluster.hold(owner, Hold::Only("last_row"));
        wait(5).await;
        cluster.assign(0, former);
        cluster.world.get().owners[0] = Some(owner);
        wait(10).await;
        cluster.kill(former);
        cluster.hold(owner, Hold::Nothing);
    });
}

/// With shards, the changelog's highest offset says nothing about those below it.
#[test]
fn a_later_owners_sharded_rows_do_not_prove_a_former_owners_position() {
    play(&[(0, 4), (15, 12)], async |cluster| {
        let former = take_over(cluster, 1);
        cluster.hold(former, Hold::Only("last_row"));
        wait(5).await;
        take_over(cluster, 2);
        wait(9).await;
        // Whichever shard has the last record must go ahead of the other.
        let last_is_on_shard_0 = crate::worker::shard_of(Some(br#"{"id":15}"#), 2) == 0;
        cluster.world.get().account.stalled = Some(if last_is_on_shard_0 { "_S1" } else { "_0" });
        wait(10).await;
        cluster.hold(former, Hold::Nothing);
        wait(5).await;
        cluster.kill(former);
        cluster.world.get().account.stalled = None;
    });
}
