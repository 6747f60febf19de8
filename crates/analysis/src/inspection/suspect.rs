//! What an analyzer proposes.

use nodeproof_model::{Confidence, Culprit, text};

/// How well the evidence supports a suspect. The best supported one is named.
pub(crate) mod support {
    /// A component's own words, which the node's state may put better.
    pub const REPORTED: u8 = 30;
    /// Where a packet died, though something else has sent it there.
    pub const SYMPTOM: u8 = 40;
    /// From here on, the suspect's node gets the blame.
    pub const LOCATES: u8 = 50;
    /// A difference from the peer, of a kind that bears on what failed.
    pub const RELEVANT: u8 = 60;
    /// A difference that the failing packets were seen to go by.
    pub const ON_PATH: u8 = 70;
    /// A difference that cannot but break what failed, or that the error names.
    pub const DECISIVE: u8 = 80;
    /// The packet was seen to die there. From here on, it is a fault of its own whatever fails beneath.
    pub const TRACED: u8 = 90;
    /// It sent the packet to where it died.
    pub const EARLIER: u8 = 95;
}

/// How a culprit does its harm. It names the cause where no listed one fits.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Mechanism {
    PacketDropped,
    PacketRewritten,
    PacketMisrouted,
    TrafficLimited,
    SettingDiffers,
    ComponentStalled,
    ComponentError,
}

impl Mechanism {
    /// What it is, and what to do.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Mechanism::PacketDropped => (
                "A rule drops its packets.",
                "Remove the rule, or let this traffic pass before it. Change whatever wrote it too, or it will be back.",
            ),
            Mechanism::PacketRewritten => (
                "A rule changes how its packets are translated or tracked.",
                "Remove the rule, or keep this traffic from it. Change whatever wrote it too, or it will be back.",
            ),
            Mechanism::PacketMisrouted => (
                "Its packets are sent the wrong way, or nowhere.",
                "Correct the route, the neighbour or the link, and find out what changed it.",
            ),
            Mechanism::TrafficLimited => {
                ("Traffic control holds its packets back.", "Remove the qdisc or the filter, or raise its limit.")
            }
            Mechanism::SettingDiffers => (
                "Something that it depends on is not as on a healthy node.",
                "Make it as it is on the other nodes, in the node's image or bootstrap too.",
            ),
            Mechanism::ComponentStalled => (
                "One of the node's components is not doing its work.",
                "Get the component running again, and look in its log for why it stopped.",
            ),
            Mechanism::ComponentError => {
                ("A component reports an error.", "Act on the component's message. Its log on the node has more.")
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Suspect {
    pub culprit: Culprit,
    pub mechanism: Mechanism,
    pub support: u8,
    /// Suspects that share this may be parts of one fault, as the rules of a chain or the settings in a file may.
    pub group: String,
    /// Text on the line of evidence that shows it.
    pub quote: String,
}

impl Suspect {
    pub fn new(mechanism: Mechanism, kind: &str, node: &str, place: impl ToString, what: impl ToString) -> Suspect {
        let (place, quote) = (place.to_string(), what.to_string());
        let (kind, node, text) = (kind.to_owned(), node.to_owned(), text::head(&quote, 600));
        let culprit = Culprit { kind, node, place: place.clone(), text, ..Culprit::default() };
        Suspect { culprit, mechanism, support: support::REPORTED, group: place, quote }
    }

    pub fn traced(self, support: u8) -> Suspect {
        Suspect { support, culprit: Culprit { confidence: Confidence::Traced, ..self.culprit }, ..self }
    }

    pub fn differs(self, support: u8) -> Suspect {
        Suspect { support, culprit: Culprit { confidence: Confidence::Differs, ..self.culprit }, ..self }
    }

    pub fn noting(self, note: impl Into<Option<String>>) -> Suspect {
        Suspect { culprit: Culprit { note: note.into(), ..self.culprit }, ..self }
    }

    pub fn undone_by(self, undo: impl Into<Option<String>>) -> Suspect {
        Suspect { culprit: Culprit { undo: undo.into(), ..self.culprit }, ..self }
    }

    pub fn within(self, group: impl ToString) -> Suspect {
        Suspect { group: group.to_string(), ..self }
    }

    pub fn quoting(self, quote: impl ToString) -> Suspect {
        Suspect { quote: quote.to_string(), ..self }
    }

    pub fn is(&self, other: &Suspect) -> bool {
        let [one, other] = [self, other].map(|it| (&it.culprit.node, &it.culprit.place, &it.culprit.text));
        one == other
    }

    pub fn is_beside(&self, other: &Suspect) -> bool {
        (&self.culprit.node, &self.group) == (&other.culprit.node, &other.group)
    }

    /// Makes one culprit of both. It has an undo only if both have.
    pub fn join(&mut self, other: &Suspect) {
        let (own, other) = (&mut self.culprit, &other.culprit);
        for (own, other) in [(&mut own.place, &other.place), (&mut own.text, &other.text)] {
            own.extend((own != other).then(|| format!("; {other}")));
        }
        // The later one comes first, since removing a line or a numbered rule moves those after it.
        let both = |(own, other): (String, &String)| if own == *other { own } else { format!("{other} && {own}") };
        own.undo = own.undo.take().zip(other.undo.as_ref()).map(both);
    }
}

/// Words for a shell, in which a name from the node stays one word. Nothing if one has a NUL.
pub(super) fn command<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> Option<String> {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,".contains(c));
    let quoted = |word: T| match word.as_ref() {
        word if is_plain(word) => Some(word.to_owned()),
        word => (!word.contains('\0')).then(|| format!("'{}'", word.replace('\'', r"'\''"))),
    };
    Some(words.into_iter().map(quoted).collect::<Option<Vec<_>>>()?.join(" "))
}

/// The same for a line whose words have no spaces, such as a route.
pub(super) fn command_line(line: String) -> Option<String> {
    command(line.split_whitespace())
}
