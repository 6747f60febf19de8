//! Requests over a netlink socket, and the attributes of their replies.

use std::{io, time::Duration};

use netlink_packet_core::{DefaultNla, Emitable, NetlinkBuffer, NlasIterator};
use netlink_sys::{Socket, SocketAddr};
use nix::sys::{
    socket::{setsockopt, sockopt},
    time::{TimeVal, TimeValLike},
};

pub const REQUEST: u16 = libc::NLM_F_REQUEST as u16;
pub const DUMP: u16 = REQUEST | libc::NLM_F_DUMP as u16;
const HEADER: usize = 16;
const PATIENCE: Duration = Duration::from_secs(3);

/// The kernel fills no more than 32 KiB at a time.
pub struct Netlink(pub Socket, Vec<u8>);

impl Netlink {
    pub fn open(protocol: libc::c_int) -> io::Result<Netlink> {
        let mut socket = Socket::new(protocol as isize)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::seconds(PATIENCE.as_secs() as i64))?;
        Ok(Netlink(socket, Vec::with_capacity(64 << 10)))
    }

    /// Passes the payload of each reply to `each`. A request that is no dump must have exactly one.
    pub fn ask(&mut self, kind: u16, flags: u16, payload: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        self.0.send(&message(kind, flags, payload), 0)?;
        let mut is_done = false;
        while !is_done {
            self.receive(0, |kind, payload| {
                is_done |= flags & DUMP != DUMP || kind < libc::NLMSG_MIN_TYPE as u16;
                if kind >= libc::NLMSG_MIN_TYPE as u16 {
                    each(payload);
                }
            })?;
        }
        Ok(())
    }

    /// Takes one datagram. The kernel's refusal of a request is an error.
    pub fn receive(&mut self, flags: libc::c_int, mut each: impl FnMut(u16, &[u8])) -> io::Result<()> {
        self.1.clear();
        self.0.recv(&mut self.1, flags)?;
        let mut rest = self.1.as_slice();
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            let (kind, payload) = (message.message_type(), message.payload());
            let is_end = [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&kind.into());
            match payload.first_chunk().map(|code| i32::from_ne_bytes(*code)) {
                Some(code @ ..0) if is_end => return Err(io::Error::from_raw_os_error(code.saturating_neg())),
                _ => each(kind, payload),
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(())
    }
}

pub fn message(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; HEADER], payload].concat();
    let (length, mut header) = (bytes.len() as u32, NetlinkBuffer::new(bytes.as_mut_slice()));
    header.set_length(length);
    header.set_message_type(kind);
    header.set_flags(flags);
    bytes
}

pub fn encode(value: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}

pub fn attribute(kind: u16, value: impl AsRef<[u8]>) -> Vec<u8> {
    encode(&DefaultNla::new(kind, value.as_ref().to_vec()))
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, attributes.concat())
}

pub fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, value.to_be_bytes())
}

pub fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0"))
}

/// The attributes in some bytes, up to the first that is malformed. Numbers are big-endian, as netfilter has them.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn all(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        NlasIterator::new(self.0).map_while(Result::ok).filter_map(|attribute| {
            let (kind, length) = (attribute.kind(), usize::from(attribute.length()));
            Some((kind, attribute.into_inner().get(4..length)?))
        })
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all().find(|(its, _)| *its == kind).map(|(_, value)| value)
    }

    /// Empty if there is none.
    pub fn nested(self, kind: u16) -> Attributes<'a> {
        Attributes(self.bytes(kind).unwrap_or_default())
    }

    pub fn list(self) -> impl Iterator<Item = Attributes<'a>> {
        self.all().map(|(_, value)| Attributes(value))
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.bytes(kind).and_then(|bytes| big_endian(bytes).try_into().ok())
    }

    pub fn long(self, kind: u16) -> Option<u64> {
        self.bytes(kind).map(big_endian)
    }

    pub fn text(self, kind: u16) -> Option<String> {
        self.bytes(kind).map(c_string)
    }
}

/// Of the last eight bytes.
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub fn c_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

/// The field at an offset in one of the kernel's structures.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// The address that is so many bytes long.
pub fn address(bytes: &[u8]) -> Option<std::net::IpAddr> {
    <[u8; 4]>::try_from(bytes).map(Into::into).or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into)).ok()
}
