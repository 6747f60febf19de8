//! How a rate of transfer is written.

/// `256 kbit/s`, `9.5 Mbit/s` or `12 Gbit/s`. It never rounds up.
pub fn rate(bits_per_second: u64) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1_000, "k")];
    let (size, prefix) = units.into_iter().find(|(size, _)| bits_per_second >= *size).unwrap_or((1, ""));
    match (bits_per_second / size, bits_per_second % size * 10 / size) {
        (whole @ ..10, tenth @ 1..) => format!("{whole}.{tenth} {prefix}bit/s"),
        (whole, _) => format!("{whole} {prefix}bit/s"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rate_under_a_limit_never_reads_as_the_limit() {
        let shown = [0, 256_000, 9_999_999, 10_000_000, 1_000_000_000].map(super::rate);
        assert_eq!(shown, ["0 bit/s", "256 kbit/s", "9.9 Mbit/s", "10 Mbit/s", "1 Gbit/s"]);
    }
}
