/* The caller offers seats, works, then withdraws the seats that nobody took. So it waits only for workers
 * that are already running its job, never for one to wake. */
#include "pool.h"
#include "allocate.h"
#include "atomic.h"
#include "os.h"

#ifdef FB_X86
#include <emmintrin.h>

typedef unsigned int float_mode;
static void get_float_mode(float_mode *mode) { *mode = _mm_getcsr(); }
static void set_float_mode(const float_mode *mode) { _mm_setcsr(*mode); }
static void relax(void) { _mm_pause(); }
#else
#include <fenv.h>

typedef fenv_t float_mode;
static void get_float_mode(float_mode *mode) { fegetenv(mode); }
static void set_float_mode(const float_mode *mode) { fesetenv(mode); }
static void relax(void) {}
#endif

/* Long enough to bridge the Python between two layers; short enough to leave the core to other pools. */
enum { SPIN_NANOSECONDS = 60000, SPINS_PER_CLOCK_READ = 16 };
/* On a busy machine a worker may be put on the caller's own core, where its spinning would hold the caller
 * up. */
enum { YIELD_AFTER_NANOSECONDS = 5000 };

/* Each group of fields has its own writers and readers, and so its own cache line. */
static FB_CACHE_ALIGNED struct {
    fb_atomic busy; /* the holder may use the rest of this group and write to `offer` */
    int workers;
    int64_t last_job_end;
    fb_atomic started; /* the exception: each worker counts itself once */
} owner;

static FB_CACHE_ALIGNED struct {
    fb_atomic seats; /* latecomers take it below 0 */
    bool seats_everyone;
    fb_job *job;
    void *context;
    float_mode mode;
} offer;

static FB_CACHE_ALIGNED struct {
    fb_atomic finished;
} progress;
static FB_CACHE_ALIGNED struct {
    fb_atomic count[FB_CONDITION_COUNT];
} parked;

/* Spins, then parks, until *value is at least `target`. */
static void await(fb_atomic *value, int64_t target, fb_condition condition) {
    const int64_t start = fb_os_nanoseconds();
    for (int64_t waited = 0; waited < SPIN_NANOSECONDS; waited = fb_os_nanoseconds() - start) {
        if (condition == FB_WORK_OFFERED && waited > YIELD_AFTER_NANOSECONDS)
            fb_os_yield();
        for (int spin = 0; spin < SPINS_PER_CLOCK_READ; spin++) {
            if (fb_atomic_peek(value) >= target)
                return;
            relax();
        }
    }

    fb_os_lock();
    fb_atomic_add(&parked.count[condition], 1);
    if (fb_atomic_load(value) < target)
        fb_os_wait(condition);
    fb_atomic_add(&parked.count[condition], -1);
    fb_os_unlock();
}

static void wake(fb_condition condition, int64_t count) {
    if (count <= 0 || !fb_atomic_load(&parked.count[condition]))
        return;
    /* Whoever counted itself as parked is inside fb_os_wait once the lock is free. */
    fb_os_lock();
    fb_os_unlock();
    while (count--)
        fb_os_wake_one(condition);
}

/* Each thread that joins wakes two more, which spreads the cost of the system calls. */
static void wake_helpers(int64_t free_seats) { wake(FB_WORK_OFFERED, fb_min(free_seats, 2)); }

void fb_pool_work(void *scratch) {
    const int number = (int)fb_atomic_add(&owner.started, 1) + 1;
    for (;;) {
        await(&offer.seats, 1, FB_WORK_OFFERED);
        /* Unlike a comparison and exchange, this never has to be tried again when many come at once. */
        const int64_t seats = fb_atomic_peek(&offer.seats) > 0 ? fb_atomic_add(&offer.seats, -1) : 0;
        if (seats < 1)
            continue;
        wake_helpers(seats - 1);
        set_float_mode(&offer.mode);
        offer.job(offer.context, offer.seats_everyone ? number : (int)seats, scratch);
        fb_atomic_add(&progress.finished, 1);
        wake(FB_WORK_DONE, 1);
    }
}

/* A thread that can't be had leaves more for the others. */
static void hire(int workers) {
    while (owner.workers < workers) {
        void *scratch = fb_scratch_acquire();
        if (!scratch)
            return;
        if (!fb_os_start_worker(owner.workers + 1, scratch)) {
            fb_scratch_release(scratch);
            return;
        }
        owner.workers++;
    }
}

void fb_pool_run(fb_job *job, void *context, void *scratch, int threads, bool brief) {
    if (threads < 2 || !fb_atomic_replace(&owner.busy, 0, 1)) {
        job(context, 0, scratch);
        return;
    }
    hire(threads - 1);
    int64_t seats = fb_min(threads - 1, owner.workers);
    offer.seats_everyone = seats == owner.workers;
    offer.job = job;
    offer.context = context;
    get_float_mode(&offer.mode);
    fb_atomic_exchange(&progress.finished, 0);
    fb_atomic_exchange(&offer.seats, seats);
    /* Brief jobs in quick succession do pay for waking: the workers will still be spinning for the next. */
    if (!brief || fb_os_nanoseconds() - owner.last_job_end < SPIN_NANOSECONDS)
        wake_helpers(seats);

    job(context, 0, scratch);

    int64_t joined = seats - fb_max(fb_atomic_exchange(&offer.seats, 0), 0);
    while (fb_atomic_load(&progress.finished) < joined)
        await(&progress.finished, joined, FB_WORK_DONE);
    owner.last_job_end = fb_os_nanoseconds();
    fb_atomic_exchange(&owner.busy, 0);
}

typedef struct {
    fb_job *job;
    void *context;
    float_mode mode;
    void *callers_scratch; /* the first to arrive takes it, so the job is done even if memory runs out */
    fb_atomic arrived;
} team_job;

static void join_team_job(void *data) {
    team_job *shared = data;
    const int number = (int)fb_atomic_add(&shared->arrived, 1);
    void *scratch = number ? fb_scratch_acquire() : shared->callers_scratch;
    if (!scratch)
        return;
    float_mode own_mode;
    get_float_mode(&own_mode);
    set_float_mode(&shared->mode);
    shared->job(shared->context, number, scratch);
    set_float_mode(&own_mode);
    if (number)
        fb_scratch_release(scratch);
}

void fb_team_run(fb_team *team, fb_job *job, void *context, void *scratch, int threads) {
    team_job shared = {.job = job, .context = context, .callers_scratch = scratch};
    get_float_mode(&shared.mode);
    team(join_team_job, &shared, (unsigned)threads, 0);
}

void fb_pool_forget_workers(void) {
    owner.workers = 0;
    fb_atomic_exchange(&owner.started, 0);
    fb_atomic_exchange(&offer.seats, 0);
    for (int condition = 0; condition < FB_CONDITION_COUNT; condition++)
        fb_atomic_exchange(&parked.count[condition], 0);
    fb_atomic_exchange(&owner.busy, 0);
}
