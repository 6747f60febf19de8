//! kube-runtime's reflector, with what waiting on it takes: objects by key, and why they may be out of date.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        reflector::{self, ObjectRef, Store},
        watcher::{self, Error, Event},
    },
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
/// The watcher sets its lists no deadline.
const FOR_A_LIST: Duration = Duration::from_secs(40);
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Cache<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    index: watch::Receiver<Index<K>>,
    _task: AbortOnDropHandle<()>,
}

struct Index<K: Resource<DynamicType = ()>> {
    /// Every object that has ever had a key.
    keys: HashMap<String, HashSet<ObjectRef<K>>>,
    /// By key, the last state of what the watch has seen deleted.
    gone: HashMap<String, Arc<K>>,
    /// `None` while a list is coming in.
    state: Option<Result<(), Unmet>>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Cache<K> {
    /// Follows the objects that a label selector matches, and groups them by `key`.
    pub fn new(api: Api<K>, selector: &str, key: fn(&K) -> String) -> Self {
        Cache::of(api, watcher::Config::default().labels(selector), key)
    }

    pub fn of(api: Api<K>, which: watcher::Config, key: fn(&K) -> String) -> Self {
        let ((store, mut writer), config) = (reflector::store(), which.timeout(WATCH_SECONDS));
        let (sender, index) = watch::channel(Index { keys: HashMap::new(), gone: HashMap::new(), state: None });
        let task = tokio::spawn(async move {
            // Any error starts a new list. So a caller that may list and not watch is only slower.
            loop {
                // Managed fields are often half of an object's size.
                let events = watcher::watcher(api.clone(), config.clone()).modify(|it| it.managed_fields_mut().clear());
                let (mut events, mut limit) = (pin!(events), FOR_A_LIST);
                let state = loop {
                    let event = match timeout(limit, events.next()).await {
                        Ok(Some(Ok(event))) => event,
                        Ok(Some(Err(Error::WatchStartFailed(error)))) if crate::api_error::has_code(&error, 403) => {
                            break Ok(());
                        }
                        Ok(Some(Err(Error::InitialListFailed(error) | Error::WatchStartFailed(error)))) => {
                            break Err(error.into());
                        }
                        Ok(Some(Err(error))) => break Err(Unmet::untold(error)),
                        _ => break Err(Unmet::untold("the API server does not answer")),
                    };
                    writer.apply_watcher_event(&event);
                    sender.send_modify(|index| match &event {
                        Event::InitApply(object) | Event::Apply(object) => {
                            index.state.take_if(|_| matches!(event, Event::InitApply(_)));
                            index.keys.entry(key(object)).or_default().insert(ObjectRef::from_obj(object));
                        }
                        Event::InitDone => (index.state, limit) = (Some(Ok(())), Duration::MAX),
                        Event::Delete(object) => drop(index.gone.insert(key(object), Arc::new(object.clone()))),
                        Event::Init => {}
                    });
                };
                sender.send_modify(|index| index.state = Some(state));
                tokio::time::sleep(PAUSE).await;
            }
        });
        Cache { store, index, _task: AbortOnDropHandle::new(task) }
    }

    /// The objects with this key. `None` if there has never been one, which is not the same as none being left.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<Arc<K>>>, Unmet> {
        let mut receiver = self.index.clone();
        let index = receiver.wait_for(|index| index.state.is_some()).await.map_err(Unmet::untold)?;
        index.state.clone().transpose()?;
        Ok(index.keys.get(key).map(|all| all.iter().filter_map(|one| self.store.get(one)).collect()))
    }

    /// An object that is known to have been created, and whose key is its name. `None` if it has been deleted.
    pub async fn created(&self, name: &str) -> Result<Option<Arc<K>>, Unmet> {
        Ok(self.get(name).await?.ok_or_else(|| Unmet::untold(format!("the watch has not shown {name}")))?.pop())
    }

    /// Like [`Cache::get`], but however the watch is doing.
    pub fn last_known_of(&self, key: &str) -> Vec<Arc<K>> {
        self.index.borrow().keys.get(key).into_iter().flatten().filter_map(|one| self.store.get(one)).collect()
    }

    /// Of an object that has been deleted, if a watch has shown that.
    pub fn last_state(&self, name: &str) -> Option<Arc<K>> {
        self.index.borrow().gone.get(name).cloned()
    }

    /// In the order of their names.
    pub async fn all(&self, doing: &str) -> Seen<Vec<Arc<K>>> {
        self.until(poll::OUTAGE, doing, || self.get("")).await.map(|_| self.last_known())
    }

    /// Like [`Cache::all`], but however the watch is doing.
    pub fn last_known(&self) -> Vec<Arc<K>> {
        let mut all = self.store.state();
        all.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
        all
    }

    /// Like [`poll::until`], and also tries again as soon as anything has changed.
    pub async fn until<T, F>(&self, limit: Duration, doing: &str, attempt: impl FnMut() -> F) -> Seen<Polled<T>>
    where
        F: Future<Output = Result<T, Unmet>>,
    {
        let changed = || {
            let mut receiver = self.index.clone();
            receiver.mark_unchanged();
            async move { receiver.changed().map(drop).await }
        };
        poll::until_woken(limit, doing, changed, attempt).await
    }
}
