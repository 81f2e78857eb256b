//! What crosses the boundary: pointers in, objects and errors out, and never a panic.

use ctmc::{Error, Result};
use std::cell::RefCell;
use std::ffi::{c_char, CStr, CString};
use std::panic::{catch_unwind, AssertUnwindSafe};

/// How a call ended.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum CtmcStatus {
    Ok = 0,
    /// A model, matrix or property is wrong.
    Input = 1,
    /// An argument is wrong.
    Usage = 2,
    /// There is a solution whose bounds hold, but they are wider than the precision allows.
    Unproved = 3,
    /// The system refused to read or write a file.
    Io = 4,
    /// A store is damaged.
    Store = 5,
    /// The job needs more memory or disk than it may use.
    Resources = 6,
    /// The time limit passed before there were any bounds.
    TimeLimit = 7,
    Cancelled = 8,
    /// A fault in the library itself.
    Internal = 9,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's latest failed call failed. The text lasts until its next failure.
#[no_mangle]
pub extern "C" fn ctmc_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or([0].as_ptr())
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs the body of an export.
pub fn guard(body: impl FnOnce() -> Result<()>) -> CtmcStatus {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return CtmcStatus::Ok,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (CtmcStatus::Internal, format!("internal error: {}", cause.unwrap_or("unknown")))
        }
    };
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&text)));
    status
}

fn status_of(error: &Error) -> CtmcStatus {
    match error {
        Error::Input(_) => CtmcStatus::Input,
        Error::Usage(_) => CtmcStatus::Usage,
        Error::Unproved(_) => CtmcStatus::Unproved,
        Error::Io { .. } => CtmcStatus::Io,
        Error::Store { .. } => CtmcStatus::Store,
        Error::Resources(_) => CtmcStatus::Resources,
        Error::TimeLimit => CtmcStatus::TimeLimit,
        Error::Cancelled => CtmcStatus::Cancelled,
        _ => CtmcStatus::Internal,
    }
}

/// Runs the body of an export that makes an object.
pub unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> CtmcStatus {
    guard(|| {
        let out = present(out.as_mut(), "the place for the result")?;
        *out = std::ptr::null_mut();
        *out = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

pub unsafe fn free<T>(object: *mut T) {
    guard(|| {
        if !object.is_null() {
            drop(Box::from_raw(object));
        }
        Ok(())
    });
}

pub fn present<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::Usage(format!("{name} is NULL")))
}

pub unsafe fn optional_text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    let text = (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_str());
    text.transpose().map_err(|_| Error::Usage(format!("{name} is not UTF-8")))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    present(optional_text(pointer, name)?, name)
}

/// An empty array may be null.
pub unsafe fn array<'a, T>(pointer: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    present((!pointer.is_null()).then(|| std::slice::from_raw_parts(pointer, length)), name)
}
