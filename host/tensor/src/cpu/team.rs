//! A fork-join pool for work that lasts microseconds.
//!
//! A learner's phases are shorter than the time that it takes to wake a thread, so a helper spins briefly before it
//! sleeps, and the caller never waits for one that has not started. On a busy machine, the system may take a helper's core
//! away in the middle of a task, and the caller then waits for as long as many phases take. So after such *stalls* it
//! does brief work alone for a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a waiting thread spins before it sleeps.
const SPIN: Duration = Duration::from_micros(200);
/// A wait for the helpers is a stall if it is longer than this, and far longer than the caller's own share has taken.
const STALL: Duration = Duration::from_millis(1);
/// A stall is followed by this many times its length of work alone, so that stalls take a small share of the time.
const PENALTY: u32 = 30;
/// So much work alone is waived, so that the odd stall on a quiet machine costs nothing more.
const GRACE: Duration = Duration::from_millis(300);
/// The longest that the caller works alone before it tries the helpers again.
const MAX_ALONE: Duration = Duration::from_secs(1);

/// Decides from the stalls so far whether the helpers are worth calling.
struct Backoff {
    /// When the penalties of the stalls so far will have been served.
    served: Instant,
}

impl Backoff {
    /// Notes that the caller has worked on a job for some time, and has then waited for the helpers from `now` on.
    fn note(&mut self, worked: Duration, waited: Duration, now: Instant) {
        if waited > STALL.max(4 * worked) {
            self.served = (self.served.max(now) + waited * PENALTY).min(now + GRACE + MAX_ALONE);
        }
    }

    fn is_alone(&self, now: Instant) -> bool {
        self.served > now + GRACE
    }
}

/// One call of [`Team::each`], from which threads claim tasks.
struct Job<'a> {
    work: &'a (dyn Fn(usize, usize) + Sync),
    tasks: usize,
    next: AtomicUsize,
    panicked: AtomicBool,
}

impl Job<'_> {
    /// Claims and runs tasks until none is left.
    fn drain(&self, thread: usize) {
        let tasks = std::iter::repeat_with(|| self.next.fetch_add(1, SeqCst)).take_while(|&task| task < self.tasks);
        if catch_unwind(AssertUnwindSafe(|| tasks.for_each(|task| (self.work)(task, thread)))).is_err() {
            self.panicked.store(true, SeqCst);
        }
    }
}

/// The state through which the calling thread posts jobs to the helper threads.
#[derive(Default)]
struct Board {
    job: AtomicPtr<Job<'static>>,
    /// Counts the jobs posted.
    round: AtomicUsize,
    /// The number of helpers that may be looking at `job`.
    inside: AtomicUsize,
    caller: Mutex<Option<Thread>>,
    closed: AtomicBool,
}

/// A fork-join pool, made of the calling thread and some helper threads.
pub struct Team {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    /// Locked for the whole of each job.
    backoff: Mutex<Backoff>,
}

impl Team {
    /// A team of `threads`, the caller included. It is smaller if the system refuses a thread.
    pub fn new(threads: usize) -> Arc<Self> {
        let board = Arc::new(Board::default());
        let spawn = |index: usize| {
            let board = board.clone();
            thread::Builder::new().name(format!("compute-{index}")).spawn(move || help(&board, index)).ok()
        };
        let backoff = Mutex::new(Backoff { served: Instant::now() });
        Arc::new(Self { helpers: (1..threads).map_while(spawn).collect(), board, backoff })
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    /// Calls `work(task, thread)` once for each task, and returns when all are done.
    ///
    /// No two calls with the same `thread` overlap. `work` must not use this team.
    pub fn each(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        self.run(tasks, work, false);
    }

    /// [`Team::each`] for tasks that only compute. While the helpers keep stalling, the caller does them alone, unless
    /// they prove to be long.
    pub(super) fn compute(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        self.run(tasks, work, true);
    }

    fn run(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync), backs_off: bool) {
        if tasks <= 1 || self.helpers.is_empty() {
            return (0..tasks).for_each(|task| work(task, 0));
        }
        let (mut backoff, start, mut done) = (self.backoff.lock(), Instant::now(), 0);
        while backs_off && backoff.is_alone(start) && (done + 1 == tasks || start.elapsed() < 10 * STALL) {
            work(done, 0);
            done += 1;
            if done == tasks {
                return;
            }
        }
        let job = Job { work, tasks, next: AtomicUsize::new(done), panicked: AtomicBool::new(false) };
        *self.board.caller.lock() = Some(thread::current());
        self.board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        self.board.round.fetch_add(1, SeqCst);
        self.helpers.iter().take(tasks - 1).for_each(|helper| helper.thread().unpark());
        job.drain(0);
        self.board.job.store(std::ptr::null_mut(), SeqCst);
        let drained = Instant::now();
        wait_until(|| self.board.inside.load(SeqCst) == 0);
        if backs_off {
            backoff.note(drained - start, drained.elapsed(), drained);
        }
        assert!(!job.panicked.load(SeqCst), "a task of the compute team panicked");
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            // A task's panic has been reported by `each` already.
            let _ = helper.join();
        }
    }
}

/// A helper thread's loop: waits for a job, works on it, and wakes the caller if it is the last to leave.
fn help(board: &Board, index: usize) {
    let mut seen = 0;
    loop {
        wait_until(|| board.round.load(SeqCst) != seen || board.closed.load(SeqCst));
        if board.closed.load(SeqCst) {
            return;
        }
        seen = board.round.load(SeqCst);
        board.inside.fetch_add(1, SeqCst);
        // SAFETY: `each` clears the pointer and then waits for `inside` to be zero before its job goes out of scope,
        // and it cannot unwind in between. This thread counted itself in before it read the pointer.
        if let Some(job) = unsafe { board.job.load(SeqCst).as_ref() } {
            job.drain(index);
        }
        if board.inside.fetch_sub(1, SeqCst) == 1 {
            board.caller.lock().iter().for_each(Thread::unpark);
        }
    }
}

/// Spins and then parks until `done` is true. Whoever makes `done` true must then unpark this thread.
fn wait_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        if start.elapsed() < SPIN { std::hint::spin_loop() } else { thread::park() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_in_each_call() {
        let team = Team::new(4);
        for tasks in (0..40).cycle().take(2000) {
            let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            team.each(tasks, &|task, _| _ = counts[task].fetch_add(1, SeqCst));
            team.backoff.lock().served = Instant::now() + GRACE * (tasks % 2 * 10) as u32;
            team.compute(tasks, &|task, _| _ = counts[task].fetch_add(1, SeqCst));
            assert!(counts.iter().all(|count| count.load(SeqCst) == 2));
        }
    }

    #[test]
    fn only_repeated_stalls_make_the_caller_work_alone() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let mut backoff = Backoff { served: start };
        backoff.note(ms(50), ms(60), start);
        backoff.note(ms(0), ms(4), start);
        assert!(!backoff.is_alone(start), "tasks may be uneven, and one stall may be chance");
        (0..100).for_each(|_| backoff.note(ms(0), ms(4), start));
        assert!(backoff.is_alone(start + MAX_ALONE / 2) && !backoff.is_alone(start + MAX_ALONE));
    }
}
