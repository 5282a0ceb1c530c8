//! A stack for a process that runs in the keeper's memory.

use std::{ffi::c_void, ptr};

use rustix::{
    io::Errno,
    mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap},
    param::page_size,
};

/// Its lowest page is a guard, so a process that overflows it dies, and does not write to the keeper's data.
pub struct Stack {
    base: *mut c_void,
    mapped_bytes: usize,
}

impl Stack {
    pub fn new(bytes: usize) -> Result<Self, Errno> {
        let mapped_bytes = bytes.next_multiple_of(page_size()) + page_size();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an address that nothing uses.
        let base =
            unsafe { mmap_anonymous(ptr::null_mut(), mapped_bytes, access, MapFlags::PRIVATE | MapFlags::STACK) }?;
        let stack = Self { base, mapped_bytes };
        // SAFETY: the page is part of the new mapping.
        unsafe { mprotect(base, page_size(), MprotectFlags::empty()) }?;
        Ok(stack)
    }

    pub fn bytes(&self) -> usize {
        self.mapped_bytes - page_size()
    }

    pub fn top(&self) -> *mut c_void {
        self.base.wrapping_byte_add(self.mapped_bytes)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no process runs on a stack that its thread has let go.
        _ = unsafe { munmap(self.base, self.mapped_bytes) };
    }
}
