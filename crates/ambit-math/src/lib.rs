//! C's mathematical functions, which the script engine calls. Internal to ambit.
//!
//! Without them the binary would load glibc's `libm`, which adds a quarter of a millisecond to each of its starts.
//! Only the binary links this crate, so a program that embeds ambit keeps its own functions.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "exporting a function under C's name counts as unsafe")]

// Each function here has the signature and the meaning of the C function that it replaces.

use std::ffi::{c_int, c_long};
use std::mem::MaybeUninit;

macro_rules! export {
    ($($name:ident($($argument:ident),+))+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: f64),+) -> f64 {
            libm::$name($($argument),+)
        }
    )+};
}

// Rust's own runtime supplies the exact ones, such as `sqrt`, `floor` and `fmod`.
export! {
    acos(x) acosh(x) asin(x) asinh(x) atan(x) atan2(y, x) atanh(x) cos(x) cosh(x) exp(x) expm1(x) hypot(x, y)
    log(x) log10(x) log1p(x) log2(x) pow(x, y) sin(x) sinh(x) tan(x) tanh(x)
}

#[unsafe(no_mangle)]
extern "C" fn lrint(x: f64) -> c_long {
    libm::rint(x) as _
}

#[unsafe(no_mangle)]
extern "C" fn scalbn(x: f64, exponent: c_int) -> f64 {
    libm::scalbn(x, exponent)
}

#[unsafe(no_mangle)]
extern "C" fn frexp(x: f64, exponent: &mut MaybeUninit<c_int>) -> f64 {
    let (fraction, power) = libm::frexp(x);
    exponent.write(power);
    fraction
}

#[unsafe(no_mangle)]
extern "C" fn modf(x: f64, whole: &mut MaybeUninit<f64>) -> f64 {
    let (fraction, integer) = libm::modf(x);
    whole.write(integer);
    fraction
}
