//! Links with their addresses, and neighbours.

use std::{collections::HashMap, io, net::IpAddr};

use ipnet::IpNet;
use netlink_packet_core::{DecodeError, Parseable};
use netlink_packet_route::{
    AddressFamily,
    address::{AddressAttribute, AddressMessage},
    link::{InfoData, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage, LinkXdp},
    neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState},
};
use nodeproof_node::{Link, Neighbour};

use super::{
    listing::Listing,
    netlink::{self, DUMP, Netlink},
};

/// Of links, by index.
pub type Names = HashMap<u32, String>;

pub fn dump(kind: u16, header: &[u8], each: impl FnMut(&[u8])) -> io::Result<()> {
    Netlink::open(libc::NETLINK_ROUTE)?.ask(kind, DUMP, header, each)
}

/// This works even where a link has an attribute that cannot be parsed.
pub fn names() -> Names {
    let all = nix::net::if_::if_nameindex();
    all.iter().flatten().map(|link| (link.index(), link.name().to_string_lossy().into_owned())).collect()
}

pub fn links() -> Listing<Link> {
    Listing::of(|listing| {
        let names = names();
        let mut addresses: HashMap<u32, Vec<IpNet>> = HashMap::new();
        dump(libc::RTM_GETADDR, &[0; 8], |bytes| {
            if let Ok(message) = AddressMessage::parse(bytes) {
                addresses.entry(message.header.index).or_default().extend(address(&message));
            }
        })?;
        dump(libc::RTM_GETLINK, &[0; 16], |bytes| listing.add(link(bytes, &mut addresses, &names).map(Some)))
    })
}

fn address(message: &AddressMessage) -> Option<IpNet> {
    // On a point-to-point link, `Address` is the peer's.
    let ranked = message.attributes.iter().filter_map(|attribute| match attribute {
        AddressAttribute::Local(address) => Some((0, *address)),
        AddressAttribute::Address(address) => Some((1, *address)),
        _ => None,
    });
    IpNet::new(ranked.min()?.1, message.header.prefix_len).ok()
}

fn link(bytes: &[u8], addresses: &mut HashMap<u32, Vec<IpNet>>, names: &Names) -> Result<Link, DecodeError> {
    let LinkMessage { header, attributes, .. } = LinkMessage::parse(bytes)?;
    let mut link = Link {
        is_up: header.flags.contains(LinkFlags::Up),
        has_arp: !header.flags.contains(LinkFlags::Noarp),
        addresses: addresses.remove(&header.index).unwrap_or_default(),
        ..Link::default()
    };
    for attribute in attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Controller(index) => link.master = names.get(&index).cloned(),
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Address(bytes) => link.mac = mac(&bytes),
            LinkAttribute::Xdp(parts) => link.has_xdp = parts.iter().any(|it| matches!(it, LinkXdp::ProgId(_))),
            LinkAttribute::Stats64(it) => {
                link.drops = [it.rx_dropped, it.tx_dropped, it.rx_errors, it.tx_errors].iter().fold(0, saturating)
            }
            LinkAttribute::LinkInfo(parts) => parts.into_iter().for_each(|part| describe(&mut link, part)),
            _ => {}
        }
    }
    Ok(link)
}

fn saturating(sum: u64, more: &u64) -> u64 {
    sum.saturating_add(*more)
}

fn describe(link: &mut Link, part: LinkInfo) {
    match part {
        LinkInfo::Kind(kind) => link.kind = Some(kind.to_string()),
        LinkInfo::Data(InfoData::Vxlan(parts)) => {
            link.vxlan = Some(parts.iter().fold((0, 0), |(id, port), part| match part {
                InfoVxlan::Id(id) => (*id, port),
                InfoVxlan::Port(port) => (id, *port),
                _ => (id, port),
            }));
        }
        _ => {}
    }
}

pub fn mac(bytes: &[u8]) -> Option<String> {
    (bytes.len() == 6).then(|| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
}

pub fn neighbours(names: &Names) -> Listing<Neighbour> {
    Listing::of(|listing| {
        [libc::AF_UNSPEC, libc::AF_BRIDGE].into_iter().try_for_each(|family| {
            let header = [[family as u8, 0, 0, 0], [0; 4], [0; 4]].concat();
            dump(libc::RTM_GETNEIGH, &header, |bytes| listing.add(NeighbourMessage::parse(bytes).map(neighbour(names))))
        })
    })
}

fn neighbour(names: &Names) -> impl Fn(NeighbourMessage) -> Option<Neighbour> {
    |NeighbourMessage { header, attributes, .. }| {
        let (mut address, mut its_mac) = (None::<IpAddr>, None);
        for attribute in attributes {
            match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(it)) => address = Some(it.into()),
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(it)) => address = Some(it.into()),
                NeighbourAttribute::Destination(NeighbourAddress::Other(it)) => address = netlink::address(&it),
                NeighbourAttribute::LinkLayerAddress(bytes) => its_mac = mac(&bytes),
                _ => {}
            }
        }
        let is_forwarding = header.family == AddressFamily::Bridge;
        let state = match header.state {
            NeighbourState::Noarp if !is_forwarding => return None,
            NeighbourState::Other(_) => "permanent".to_owned(),
            state => format!("{state:?}").to_lowercase(),
        };
        let device = names.get(&header.ifindex)?.clone();
        Some(Neighbour { address: address?, device, mac: its_mac, state, is_forwarding })
    }
}
