//! Ownership of librdkafka's objects.

use std::ptr::NonNull;

use crate::source::error::SourceError;

/// A librdkafka object that is destroyed when dropped.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or is ours to pass to `destroy` once. It is dropped before its client is.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, SourceError> {
        let object =
            NonNull::new(object).ok_or_else(|| SourceError::Kafka("librdkafka gave no answer".into()))?;
        Ok(Self { object, destroy })
    }

    pub fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { (self.destroy)(self.object.as_ptr()) }
    }
}

// SAFETY: librdkafka's objects are not tied to a thread.
unsafe impl<T> Send for Owned<T> {}

/// # Safety
/// `start` is null, or points to `len` values that stay unchanged for `'a`.
pub unsafe fn slice_of<'a, T>(start: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}
