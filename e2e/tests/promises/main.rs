//! What was released keeps working, and what a later release stores opens here.
//!
//! `released/COMMIT` holds what that release printed, stored or shipped. Nothing in it may be changed.

mod later;
mod library;
mod released;
