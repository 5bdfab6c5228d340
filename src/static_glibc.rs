//! What the static binary of `cargo xtask dist` needs, since glibc expects to load code while it runs.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize;
}

/// The modules that `/etc/nsswitch.conf` names are built for the machine's own glibc, and may crash beside another.
/// So names come from files and DNS, as in helm.
pub fn use_built_in_lookups() {
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are constant C strings, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Takes the place of glibc's, which finds nothing in a static program. The crate `getrandom` would then read
/// `/dev/urandom`, and `rand` would panic where that is missing.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(_library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller passes a C string.
    let is_getrandom = unsafe { CStr::from_ptr(name) } == c"getrandom";
    if is_getrandom { getrandom as *mut c_void } else { std::ptr::null_mut() }
}
