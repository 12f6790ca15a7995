//! A message of librdkafka's: a record, or a report about its partition.

use std::ffi::CStr;

use bytes::Bytes;
use rdkafka::bindings as rd;
use snowsink_decode::{Headers, Record};

use super::native::{Owned, slice_of};
use super::record_batch::owned_header;
use crate::source::api::HeaderList;

pub struct Message(pub Owned<rd::rd_kafka_message_t>);

impl Message {
    pub fn fields(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: the message is live, and librdkafka does not change its public fields.
        unsafe { &*self.0.ptr() }
    }

    /// The address of its topic's handle, and its partition.
    pub fn partition(&self) -> (usize, i32) {
        (self.fields().rkt.addr(), self.fields().partition)
    }

    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the payload belongs to the message.
        unsafe { slice_of(self.fields().payload.cast(), self.fields().len) }
    }

    pub fn record(&self) -> Record<'_> {
        let fields = self.fields();
        // SAFETY: key and payload belong to the message, which the record borrows.
        unsafe {
            let timestamp = rd::rd_kafka_message_timestamp(self.0.ptr(), std::ptr::null_mut());
            Record {
                offset: fields.offset,
                timestamp_ms: (timestamp >= 0).then_some(timestamp),
                key: slice_of(fields.key.cast(), fields.key_len),
                value: self.value(),
                headers: self,
            }
        }
    }

    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        const FOUND: rd::rd_kafka_resp_err_t = rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut headers = std::ptr::null_mut();
        // SAFETY: the message is live. The headers that it parses on first use stay its own.
        let any = unsafe { rd::rd_kafka_message_headers(self.0.ptr(), &mut headers) } == FOUND;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (std::ptr::null(), std::ptr::null(), 0);
            // SAFETY: `headers` is set when `any`, and names and values live as long as the message.
            unsafe {
                let found = any
                    && rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len) == FOUND;
                found.then(|| (CStr::from_ptr(name).to_bytes(), slice_of(value.cast(), len)))
            }
        })
    }
}

impl Headers for Message {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }
}

impl HeaderList for Message {
    fn all(&self) -> Vec<(String, Option<Bytes>)> {
        self.headers().map(owned_header).collect()
    }
}
