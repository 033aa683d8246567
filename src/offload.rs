//! Keeps heavy work off the async workers, where requests would wait behind it.

use std::{
    panic::resume_unwind,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, pending},
    task::{ArcWake, waker},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};

const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// Does `work` on another thread. It runs to its end even if this is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and drops this next.
        Err(Err(_)) => pending().await,
    }
}

/// Awaits a future that may compute for long between two waits, by polling it on other threads.
///
/// Dropping this drops the future, once a poll under way has ended. A thread that blocked on it would
/// instead run on, even into the runtime's shutdown.
pub(crate) async fn drive<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    let owner = Owner(Arc::new(Mutex::new(future.boxed())));
    let woken = Arc::new(Woken::default());
    loop {
        let (future, waker) = (owner.0.clone(), waker(woken.clone()));
        match run(move || future.lock().poll_unpin(&mut Context::from_waker(&waker))).await {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.0.notified().await,
        }
    }
}

/// Holds on to `shared` until nothing else does, so that no request has to free it.
pub(crate) fn free_last<T: Send + Sync + 'static>(shared: Arc<T>) {
    tokio::spawn(async move {
        while Arc::strong_count(&shared) > 1 {
            sleep(RELEASE_INTERVAL).await;
        }
        run(|| drop(shared)).await;
    });
}

struct Owner<T: Send + 'static>(Arc<Mutex<BoxFuture<'static, T>>>);

impl<T: Send + 'static> Drop for Owner<T> {
    fn drop(&mut self) {
        *self.0.lock() = pending().boxed();
    }
}

#[derive(Default)]
struct Woken(Notify);

impl ArcWake for Woken {
    fn wake_by_ref(woken: &Arc<Self>) {
        woken.0.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn the_only_worker_goes_on_while_a_driven_future_blocks() {
        let (blocks, has_blocked) = oneshot::channel();
        let (unblock, blocked) = std::sync::mpsc::channel();
        let driven = drive(async move {
            sleep(Duration::from_millis(1)).await;
            blocks.send(()).unwrap();
            blocked.recv_timeout(Duration::from_secs(60))
        });
        let beside = async { has_blocked.await.map(|()| unblock.send(7)) };
        assert_eq!(tokio::join!(driven, beside).0, Ok(7));
    }

    #[tokio::test]
    async fn a_driven_future_is_gone_once_its_driver_is_dropped() {
        let (held, (starts, has_started)) = (Arc::new(()), oneshot::channel());
        let own = held.clone();
        let driven = drive(async move {
            starts.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(50));
            pending::<()>().await;
            drop(own);
        });
        tokio::select! {
            () = driven => {}
            _ = has_started => {}
        }
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
