//! In the steady state, memory is allocated for each batch and not for each row.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use snowsink_decode::{Decoder, Origin, Schemas};

use crate::avro_support::{avro_events, registry_of};
use crate::support::{Event, events};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller upholds the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The outcome of some work, and the size of its largest allocation.
pub fn largest_during<T>(work: impl FnOnce() -> T) -> (T, usize) {
    LARGEST.set(0);
    (work(), LARGEST.get())
}

/// The second of two batches of 4,000 orders allocates far less than once a row.
fn assert_steady(set: &str, mut events: Vec<Event<impl AsRef<[u8]>>>, schemas: Schemas) {
    events.retain(|event| event.topic == "shop.public.orders");
    let mut decoder = Decoder::new(Arc::default(), Origin::default(), &[], schemas);
    let [_, rows] = [0, 1].map(|_| {
        ALLOCATIONS.set(0);
        for event in events.iter().cycle().take(4000) {
            decoder.push(&event.record(0)).unwrap();
        }
        decoder.finish().rows.num_rows()
    });
    assert!(rows > 3000 && ALLOCATIONS.get() < 300, "{set}: {} for {rows} rows", ALLOCATIONS.get());
}

#[test]
fn more_avro_rows_need_no_more_allocations() {
    assert_steady("pg-shop", avro_events("pg-shop"), registry_of("pg-shop"));
}

#[test]
fn more_rows_need_no_more_allocations() {
    for set in ["pg-shop", "pg-shop-schemaless"] {
        assert_steady(set, events(set), Schemas::default());
    }
}
