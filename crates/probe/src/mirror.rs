//! A copy of some objects that a watch keeps current, so that any number of waits cost one request.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Debug,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Seen,
    poll::{self, Polled, Unmet},
};

/// Short, so that a connection that has died in silence is soon replaced.
const WATCH_SECONDS: u32 = 30;
const PATIENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Mirror<K> {
    copy: watch::Receiver<Copy<K>>,
    _task: AbortOnDropHandle<()>,
}

struct Copy<K> {
    /// By key, and then by name. A key stays when its objects have gone.
    groups: HashMap<String, BTreeMap<String, Arc<K>>>,
    /// `None` until the first list has come or failed.
    trouble: Option<Result<(), Unmet>>,
}

struct Follower<K> {
    api: Api<K>,
    selector: String,
    key: fn(&K) -> String,
    copy: watch::Sender<Copy<K>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Mirror<K> {
    /// Follows the objects that a label selector matches, and groups them by `key`.
    pub fn new(api: Api<K>, selector: &str, key: fn(&K) -> String) -> Self {
        let (sender, copy) = watch::channel(Copy { groups: HashMap::new(), trouble: None });
        let follower = Follower { api, selector: selector.to_owned(), key, copy: sender };
        let task = tokio::spawn(async move {
            loop {
                if let Err(trouble) = follower.follow().await {
                    follower.copy.send_modify(|copy| copy.trouble = Some(Err(trouble)));
                }
                tokio::time::sleep(PAUSE).await;
            }
        });
        Mirror { copy, _task: AbortOnDropHandle::new(task) }
    }

    async fn read<T>(&self, read: impl FnOnce(&Copy<K>) -> T) -> Result<T, Unmet> {
        let mut receiver = self.copy.clone();
        let copy = receiver.wait_for(|copy| copy.trouble.is_some()).await;
        let copy = copy.map_err(|_| Unmet::Untold { message: "the watch has ended".to_owned(), lasting: true })?;
        copy.trouble.clone().unwrap_or(Ok(())).map(|()| read(&copy))
    }

    /// The objects with this key. `None` if there has never been one, which is not the same as none being left.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<Arc<K>>>, Unmet> {
        self.read(|copy| Some(copy.groups.get(key)?.values().cloned().collect())).await
    }

    /// An object that is known to have been created, and whose key is its name. `None` if it has been deleted.
    pub async fn created(&self, name: &str) -> Result<Option<Arc<K>>, Unmet> {
        let unseen = || Unmet::Untold { message: format!("the watch has not shown {name}"), lasting: false };
        Ok(self.get(name).await?.ok_or_else(unseen)?.pop())
    }

    /// In the order of their names.
    pub async fn all(&self, doing: &str) -> Seen<Vec<Arc<K>>> {
        self.until(poll::OUTAGE, doing, || self.read(|_| ())).await.map(|_| self.last_known())
    }

    /// Like [`Mirror::all`], but however the watch is doing.
    pub fn last_known(&self) -> Vec<Arc<K>> {
        let mut all: Vec<_> = self.copy.borrow().groups.values().flat_map(BTreeMap::values).cloned().collect();
        all.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
        all
    }

    /// Like [`poll::until`], and also tries again as soon as anything has changed.
    pub async fn until<T, F>(&self, limit: Duration, doing: &str, attempt: impl FnMut() -> F) -> Seen<Polled<T>>
    where
        F: Future<Output = Result<T, Unmet>>,
    {
        let changed = || {
            let mut receiver = self.copy.clone();
            receiver.mark_unchanged();
            async move {
                if receiver.changed().await.is_err() {
                    std::future::pending().await
                }
            }
        };
        poll::until_woken(limit, doing, changed, attempt).await
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned> Follower<K> {
    /// Ends when it is time for a new list.
    async fn follow(&self) -> Result<(), Unmet> {
        let silence = |_| Unmet::Untold { message: "the API server does not answer".to_owned(), lasting: false };
        let list = timeout(PATIENCE, self.api.list(&ListParams::default().labels(&self.selector))).await;
        let list = list.map_err(silence)??;
        let mut version = list.metadata.resource_version.unwrap_or_default();
        self.copy.send_modify(|copy| {
            copy.groups.values_mut().for_each(BTreeMap::clear);
            list.items.into_iter().for_each(|object| self.put(copy, object));
            copy.trouble = Some(Ok(()));
        });
        loop {
            let pace = tokio::time::sleep(PAUSE);
            let watched = timeout(PATIENCE, self.watch(&mut version)).await.map_err(silence)?;
            // A caller that may list and not watch is only slower.
            if watched.as_ref().is_err_and(|error| poll::has_code(error, 403)) {
                return Ok(());
            }
            watched?;
            pace.await;
        }
    }

    async fn watch(&self, version: &mut String) -> kube::Result<()> {
        let params = WatchParams::default().labels(&self.selector).timeout(WATCH_SECONDS);
        let mut events = pin!(self.api.watch(&params, &version.clone()).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    *version = object.resource_version().unwrap_or_default();
                    self.copy.send_modify(|copy| self.put(copy, object));
                }
                WatchEvent::Deleted(object) => {
                    *version = object.resource_version().unwrap_or_default();
                    self.copy.send_modify(|copy| {
                        copy.groups.entry((self.key)(&object)).or_default().remove(&object.name_any());
                    });
                }
                WatchEvent::Bookmark(mark) => *version = mark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        Ok(())
    }

    fn put(&self, copy: &mut Copy<K>, mut object: K) {
        // Often half of an object's size.
        object.meta_mut().managed_fields = None;
        copy.groups.entry((self.key)(&object)).or_default().insert(object.name_any(), Arc::new(object));
    }
}
