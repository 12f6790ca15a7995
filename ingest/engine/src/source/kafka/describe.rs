//! Topic ids, which the `rdkafka` crate does not expose.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};

use super::native::{Owned, slice_of};
use crate::source::error::SourceError;

#[derive(Debug, Clone)]
pub struct Description {
    /// 0 where the broker is too old to have topic ids.
    pub id: u128,
    pub partitions: usize,
}

/// Asks this broker, never a cache. A topic that does not exist has no entry.
pub fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    broker: i32,
    topics: &[&str],
    timeout: Duration,
) -> Result<HashMap<String, Result<Description, SourceError>>, SourceError> {
    let names = topics.iter().map(|topic| CString::new(*topic)).collect::<Result<Vec<_>, _>>();
    let names = names.map_err(|error| SourceError::Settings(error.to_string()))?;
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let (rk, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    let mut problem = [0; 256];

    // SAFETY: `client` and `names` outlive the calls. Each new object is checked for null and destroyed
    // once, by its `Owned`. All that is read from the result belongs to `event`, and is copied.
    unsafe {
        let queue = Owned::new(rd::rd_kafka_queue_new(rk), rd::rd_kafka_queue_destroy)?;
        let options = rd::rd_kafka_AdminOptions_new(rk, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, rd::rd_kafka_AdminOptions_destroy)?;
        rd::rd_kafka_AdminOptions_set_request_timeout(
            options.ptr(),
            timeout_ms,
            problem.as_mut_ptr(),
            problem.len(),
        );
        rd::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, problem.as_mut_ptr(), problem.len());
        let collection = rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let collection = Owned::new(collection, rd::rd_kafka_TopicCollection_destroy)?;
        rd::rd_kafka_DescribeTopics(rk, collection.ptr(), options.ptr(), queue.ptr());

        let event =
            Owned::new(rd::rd_kafka_queue_poll(queue.ptr(), timeout_ms + 1000), rd::rd_kafka_event_destroy)?;
        let result = rd::rd_kafka_event_DescribeTopics_result(event.ptr());
        if result.is_null()
            || rd::rd_kafka_event_error(event.ptr()) != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
        {
            return Err(SourceError::Kafka(text(rd::rd_kafka_event_error_string(event.ptr()))));
        }
        let mut count = 0;
        let descriptions = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut found = HashMap::new();
        for &topic in slice_of(descriptions, count).unwrap_or_default() {
            let error = rd::rd_kafka_TopicDescription_error(topic);
            let description = match rd::rd_kafka_error_code(error) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {
                    let uuid = rd::rd_kafka_TopicDescription_topic_id(topic);
                    let high = u128::from(rd::rd_kafka_Uuid_most_significant_bits(uuid) as u64);
                    let low = u128::from(rd::rd_kafka_Uuid_least_significant_bits(uuid) as u64);
                    let mut partitions = 0;
                    rd::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
                    Ok(Description { id: high << 64 | low, partitions })
                }
                _ => Err(SourceError::Kafka(text(rd::rd_kafka_error_string(error)))),
            };
            found.insert(text(rd::rd_kafka_TopicDescription_name(topic)), description);
        }
        Ok(found)
    }
}

/// # Safety
/// `string` is null or a live C string.
pub unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
