//! nftables over netlink, which holds iptables-nft's rules too. The numbers of attributes are those of nf_tables.h.

pub mod chains;
pub mod events;
pub mod expressions;
mod messages;
pub mod tracing;
pub mod values;
