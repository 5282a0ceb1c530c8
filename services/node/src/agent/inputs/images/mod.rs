//! The node's images: getting a task its own, and keeping the cache within its size.

mod account;
mod cdi;
mod eviction;
mod folders;
mod puller;

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::{AbortHandle, FutureExt, LocalBoxFuture, Shared, WeakShared, abortable};
use neap_client::Client;
use neap_images::{
    RegistryLogin,
    puller::{self as process, Order},
};
use neap_keeper::{NodeDir, RunAs, fault::Doing};
use neap_keeper_core::{image::UnpackedImage, protocol::StartOrder};
use neap_messages::{
    Code, ContainerId, JobId, Refusal, UserName, codec,
    image::{FetchRegistryLogin, Image, NodeImages, Pull},
    shorten,
};
use tokio::{
    sync::{OnceCell, Semaphore},
    task::spawn_blocking,
};
use tracing::{info, warn};

use self::{
    folders::{Cached, Key},
    puller::{Draft, Progress},
};
use super::{blame, on_disk};
use crate::{ImageSettings, Settings};

/// Each pull is a process. The limit is for each user, so that nobody's slow registry holds up another's tasks.
const PULLS_PER_USER: usize = 2;
/// How often a cache that is past its size looks for images that are no longer in use.
const TRIM_EVERY: Duration = Duration::from_secs(1);
/// For this long, a job's further tasks fail without another download of an image that has proved unusable.
const REMEMBER_FAILURE_FOR: Duration = Duration::from_secs(60);
/// A task's note must have room for the cause.
const QUOTED_REFERENCE_BYTES: usize = 120;

type PullFuture = LocalBoxFuture<'static, Result<(), Refusal>>;

pub struct Images {
    admin: Client,
    dir: NodeDir,
    run_as: RunAs,
    settings: RefCell<ImageSettings>,
    /// Set once the cache has been read from the disk.
    is_loaded: OnceCell<()>,
    cached: RefCell<BTreeMap<Key, Cached>>,
    pulls: RefCell<BTreeMap<Key, Pulling>>,
    /// By job, so that one that is submitted after the image was mended tries afresh.
    failures: RefCell<BTreeMap<JobId, (Instant, Refusal)>>,
    permits: RefCell<BTreeMap<UserName, Rc<Semaphore>>>,
    /// The containers that wait for an image or run in one, except for those that an earlier agent started.
    users: RefCell<BTreeMap<ContainerId, ImageUser>>,
    /// Whether `cached` or `pulls` may differ from what [`Self::news`] last returned.
    has_news: Cell<bool>,
    last_trim: Cell<Instant>,
}

struct ImageUser {
    /// `None` until the account has been looked up.
    key: Option<Key>,
    fetch: AbortHandle,
}

/// The tasks that wait for a pull drive it, so it is dropped with the last of them.
struct Pulling {
    future: WeakShared<PullFuture>,
    progress: Rc<Cell<Progress>>,
    /// Where it pulls from, and with which login.
    source: (String, Option<RegistryLogin>),
}

impl Images {
    pub fn new(admin: Client, settings: &Settings) -> Rc<Self> {
        let images = Rc::new(Self {
            admin,
            dir: settings.dir.clone(),
            run_as: settings.run_as,
            settings: RefCell::new(settings.images.clone()),
            is_loaded: OnceCell::new(),
            cached: RefCell::default(),
            pulls: RefCell::default(),
            failures: RefCell::default(),
            permits: RefCell::default(),
            users: RefCell::default(),
            has_news: Cell::new(false),
            last_trim: Cell::new(Instant::now()),
        });
        let loading = images.clone();
        actix::spawn(async move { loading.load().await });
        images
    }

    async fn load(&self) {
        let read = async || {
            let dir = self.dir.clone();
            let mut found = spawn_blocking(move || folders::find(&dir)).await.expect("work on files does not panic");
            for (key, image) in found.images {
                let twin = self.cached.borrow_mut().insert(key, image);
                found.remains.extend(twin.map(|twin| twin.folder));
            }
            self.has_news.set(true);
            let dir = self.dir.clone();
            spawn_blocking(move || folders::remove_unused(&dir, &found.remains));
        };
        self.is_loaded.get_or_init(read).await;
    }

    /// Returns once the image is in the cache. It stays there for as long as the container is live.
    pub async fn fetch(self: &Rc<Self>, order: &StartOrder, image: &Image) -> Result<UnpackedImage, Refusal> {
        let (fetched, fetch) = abortable(self.fetch_for(order, image));
        self.users.borrow_mut().insert(order.id, ImageUser { key: None, fetch });
        let fetched = fetched.await.unwrap_or_else(|_| Err(Code::Conflict.because("the task no longer waits for it")));
        fetched.map_err(|refusal| {
            // Everyone can read why a node is set aside, so that does not name a user's image.
            if refusal.code == Code::Unavailable {
                return refusal;
            }
            let reference = shorten(&image.reference, QUOTED_REFERENCE_BYTES);
            refusal.code.because(format!("cannot use the image {reference}: {refusal}"))
        })
    }

    async fn fetch_for(self: &Rc<Self>, order: &StartOrder, image: &Image) -> Result<UnpackedImage, Refusal> {
        let mut gpu_specs = Vec::new();
        if order.grant.size.counted.iter().any(|(name, count)| name.as_str() == "gpu" && *count > 0) {
            let folders = self.settings.borrow().cdi_folders.clone();
            gpu_specs = spawn_blocking(move || cdi::read(&folders)).await.expect("reading files does not panic")?;
        }
        let (owner, run_as) = (order.owner.clone(), self.run_as);
        let account = on_disk(move || account::of(&owner, run_as)).await?;
        let account =
            account.ok_or_else(|| Code::Denied.because(format!("no task may run as {} on this node", order.owner)))?;
        let key = Key { owner: order.owner.clone(), digest: image.digest.clone(), uid: account.uid, gid: account.gid };
        if let Some(user) = self.users.borrow_mut().get_mut(&order.id) {
            user.key = Some(key.clone());
        }
        self.load().await;
        let cached = loop {
            if let Some(cached) = self.take_up(&key).await {
                break cached;
            }
            if let Some((_, refusal)) = self.failures.borrow().get(&order.attempt.job) {
                return Err(refusal.clone());
            }
            if let Err(refusal) = self.wait_for_pull(order.id, image, &key, &account).await {
                if matches!(refusal.code, Code::Invalid | Code::TooLarge) {
                    self.failures.borrow_mut().insert(order.attempt.job, (Instant::now(), refusal.clone()));
                }
                return Err(refusal);
            }
        };
        Ok(UnpackedImage { root: cached.root(), env: variables(&cached.pulled.env), gpu_specs })
    }

    /// The image, if the cache has it. It then counts as just used.
    async fn take_up(&self, key: &Key) -> Option<Cached> {
        let image = self.cached.borrow_mut().get_mut(key).map(|image| {
            image.last_used = SystemTime::now();
            image.clone()
        })?;
        let to_touch = image.clone();
        if spawn_blocking(move || folders::touch(&to_touch)).await.expect("work on files does not panic") {
            return Some(image);
        }
        self.cached.borrow_mut().retain(|_, other| other.folder != image.folder);
        self.has_news.set(true);
        None
    }

    /// After `Ok`, the cache has the image, or else it is worth another try.
    async fn wait_for_pull(
        self: &Rc<Self>,
        container: ContainerId,
        image: &Image,
        key: &Key,
        account: &process::Account,
    ) -> Result<(), Refusal> {
        let login = self.login(container, image).await?;
        let has_lost_login = image.login.is_some() && login.is_none();
        if self.cached.borrow().contains_key(key) {
            return Ok(());
        }
        let source = (image.reference.clone(), login);
        let running =
            self.pulls.borrow().get(key).and_then(|pull| Some((pull.future.upgrade()?, pull.source == source)));
        let (pull, has_same_source) = running.unwrap_or_else(|| (self.start_pull(key, source, account), true));
        match pull.await {
            // Another job's registry or login has failed, and this one's may work.
            Err(_) if !has_same_source => Ok(()),
            Err(refusal) if refusal.code == Code::Denied && has_lost_login => {
                Err(Code::Denied.because("the cluster no longer has your login for it: submit the job again"))
            }
            result => result,
        }
    }

    /// `None` also for a login that is lost, as after a restore from a backup. The image may be public all the same.
    async fn login(&self, container: ContainerId, image: &Image) -> Result<Option<RegistryLogin>, Refusal> {
        if image.login.is_none() {
            return Ok(None);
        }
        match self.admin.ask(FetchRegistryLogin::new(container)).await {
            // The decoder's own message could quote the password.
            Ok(piece) => {
                codec::decode(&piece.bytes).map(Some).or(Err(Code::Invalid.because("its login cannot be read")))
            }
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            Err(refusal) => Err(blame(refusal)),
        }
    }

    fn start_pull(
        self: &Rc<Self>,
        key: &Key,
        source: (String, Option<RegistryLogin>),
        account: &process::Account,
    ) -> Shared<PullFuture> {
        let (reference, login) = source.clone();
        let order = Order {
            reference,
            digest: key.digest.clone(),
            login,
            folder: folders::new_path(&self.dir),
            account: account.clone(),
            limit: self.settings.borrow().limit,
        };
        let progress = Rc::new(Cell::default());
        let (images, pulled_key, told) = (self.clone(), key.clone(), progress.clone());
        let pull = async move {
            let result = images.pull(&pulled_key, order, &told).await;
            images.pulls.borrow_mut().remove(&pulled_key);
            images.has_news.set(true);
            result
        };
        let pull = pull.boxed_local().shared();
        let future = pull.downgrade().expect("it has not run yet");
        self.pulls.borrow_mut().insert(key.clone(), Pulling { future, progress, source });
        pull
    }

    async fn pull(&self, key: &Key, order: Order, progress: &Cell<Progress>) -> Result<(), Refusal> {
        let new_permits = || Rc::new(Semaphore::new(PULLS_PER_USER));
        let permits = self.permits.borrow_mut().entry(key.owner.clone()).or_insert_with(new_permits).clone();
        let _permit = permits.acquire().await.expect("the semaphore is never closed");

        let mut draft = Draft::new(order.folder.clone());
        let folder = order.folder.clone();
        on_disk(move || folders::create(&folder)).await?;
        let pulled = draft.pull(&order, progress).await?;
        let (folder, sealed_key, sealed) = (order.folder.clone(), key.clone(), pulled.clone());
        on_disk(move || folders::seal(&folder, sealed_key, sealed)).await?;
        draft.keep();
        info!("pulled {} for {}, which takes {}", key.digest, key.owner, pulled.size);
        let image = Cached { folder: order.folder, pulled, last_used: SystemTime::now() };
        self.cached.borrow_mut().insert(key.clone(), image);
        Ok(())
    }

    /// Lets go of the images of containers that are not live, stops the pulls that only those waited for, and trims the cache.
    pub fn tend(self: &Rc<Self>, settings: &ImageSettings, is_live: impl Fn(ContainerId) -> bool) {
        if *self.settings.borrow() != *settings {
            self.settings.replace(settings.clone());
            self.failures.borrow_mut().clear();
        }
        self.failures.borrow_mut().retain(|_, (failed, _)| failed.elapsed() < REMEMBER_FAILURE_FOR);
        for (_, user) in self.users.borrow_mut().extract_if(.., |id, _| !is_live(*id)) {
            user.fetch.abort();
        }
        self.permits.borrow_mut().retain(|_, permits| Rc::strong_count(permits) > 1);
        if eviction::total(&self.cached.borrow()) > settings.cache && self.last_trim.get().elapsed() >= TRIM_EVERY {
            self.last_trim.set(Instant::now());
            actix::spawn(self.clone().trim());
        }
    }

    async fn trim(self: Rc<Self>) {
        let dir = self.dir.clone();
        let mounted = match on_disk(move || dir.images_in_use().doing("find the images in use")).await {
            Ok(mounted) => mounted,
            Err(refusal) => return warn!("{refusal}"),
        };
        let users = self.users.borrow();
        let is_in_use = |key: &Key, image: &Cached| {
            mounted.contains(&image.root()) || users.values().any(|user| user.key.as_ref() == Some(key))
        };
        let mut cached = self.cached.borrow_mut();
        let mut leaving = Vec::new();
        for key in eviction::choose(&cached, self.settings.borrow().cache, is_in_use) {
            info!("removing {} of {} from the cache of images", key.digest, key.owner);
            leaving.extend(cached.remove(&key).map(|image| image.folder));
            self.has_news.set(true);
        }
        let dir = self.dir.clone();
        spawn_blocking(move || folders::remove_unused(&dir, &leaving));
    }

    /// What the node has and pulls, unless nothing has changed since the last call.
    pub fn news(&self) -> Option<NodeImages> {
        let mut pulls = self.pulls.borrow_mut();
        if !self.has_news.replace(false) && pulls.is_empty() {
            return None;
        }
        pulls.retain(|_, pull| pull.future.upgrade().is_some());
        let mut images = NodeImages::default();
        for (key, pull) in pulls.iter().take(NodeImages::MOST) {
            let Progress { done, total } = pull.progress.get();
            images.pulls.push(Pull::new(key.owner.clone(), key.digest.clone(), done, total));
        }
        let cached = self.cached.borrow();
        let mut newest_first = Vec::from_iter(cached.iter());
        newest_first.sort_by_key(|(_, image)| Reverse(image.last_used));
        for (key, _) in newest_first.into_iter().take(NodeImages::MOST) {
            images.cached.insert((key.owner.clone(), key.digest.clone()));
        }
        Some(images)
    }
}

/// Reads a list of `NAME=VALUE`. Anything else in it is passed over, as Docker does.
fn variables(list: &[String]) -> BTreeMap<String, String> {
    let pairs = list.iter().filter_map(|variable| variable.split_once('='));
    pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into())).collect()
}
