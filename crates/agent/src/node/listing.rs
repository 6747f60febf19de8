//! A list that is bounded, and says what it lacks.

use std::io;

use nodeproof_node::Unread;

/// Of any one kind of thing. A node of a cluster of 5,000 has a route and two neighbours for each of the others.
const MOST: usize = 12_000;

pub struct Listing<T> {
    items: Vec<T>,
    left_out: usize,
    unparsed: usize,
    error: Option<io::Error>,
}

impl<T> Listing<T> {
    /// Keeps what `read` has added, even if it fails in the end.
    pub fn of(read: impl FnOnce(&mut Listing<T>) -> io::Result<()>) -> Listing<T> {
        let mut listing = Listing { items: Vec::new(), left_out: 0, unparsed: 0, error: None };
        listing.error = read(&mut listing).err();
        listing
    }

    /// Takes an item, nothing, or the failure to parse one.
    pub fn add<E>(&mut self, parsed: Result<Option<T>, E>) {
        match parsed {
            Ok(Some(_)) if self.items.len() >= MOST => self.left_out += 1,
            Ok(item) => self.items.extend(item),
            Err(_) => self.unparsed += 1,
        }
    }

    pub fn noting(self, part: &str, unread: &mut Vec<Unread>) -> Vec<T> {
        let counts = [(self.left_out, "more were left out"), (self.unparsed, "could not be parsed")];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        unread.extend(counts.chain(self.error.map(|it| it.to_string())).map(|why| Unread { part: part.into(), why }));
        self.items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_missing_is_said_and_the_rest_is_kept() {
        let listing = Listing::of(|listing| {
            listing.add(Err(()));
            (0..MOST + 2).for_each(|item| listing.add::<()>(Ok(Some(item))));
            Err(io::Error::other("cut off"))
        });
        let mut unread = Vec::new();
        assert_eq!(listing.noting("routes", &mut unread).len(), MOST);
        let said: Vec<String> = unread.iter().map(ToString::to_string).collect();
        assert_eq!(said, ["routes: 2 more were left out", "routes: 1 could not be parsed", "routes: cut off"]);
    }
}
