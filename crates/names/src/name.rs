//! A name that is kept as it was written, whether this release knows it or not.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Mutex, PoisonError},
};

use serde::{Deserialize, Deserializer, Serialize};

/// It is `Copy`, as the released enums that hold it are. So each distinct one that is read stays in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Name(pub &'static str);

impl From<String> for Name {
    fn from(text: String) -> Name {
        static READ: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut read = READ.lock().unwrap_or_else(PoisonError::into_inner);
        let name = read.get(text.as_str()).copied().unwrap_or_else(|| text.leak());
        read.insert(name);
        Name(name)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
        String::deserialize(input).map(Name::from)
    }
}

/// Control characters are escaped, since the name may come from anyone's file.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.escape_debug().to_string())
    }
}

/// An enum of names that are spelled in one case, with the variant `Named` for any other. `VARIANTS` has the listed ones.
#[macro_export]
macro_rules! open_enum {
    ($(#[$attribute:meta])* $name:ident in $case:literal { $($(#[$own:meta])* $variant:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, strum::Display)]
        $(#[$attribute])*
        #[serde(rename_all = $case)]
        #[strum(serialize_all = $case)]
        pub enum $name {
            $($(#[$own])* $variant,)*
            /// One that has no variant, such as a later release's.
            #[serde(untagged)]
            #[strum(transparent)]
            Named($crate::Name),
        }

        impl strum::VariantArray for $name {
            const VARIANTS: &[$name] = &[$($name::$variant),*];
        }
    };
}
