/* The little that the pool needs from the system: os_posix.c and os_windows.c. */
#ifndef FB_OS_H
#define FB_OS_H

#include "compiler.h"

/* There is one lock, and a condition for each reason to wait. */
typedef enum { FB_WORK_OFFERED, FB_WORK_DONE, FB_CONDITION_COUNT } fb_condition;

void fb_os_lock(void);
void fb_os_unlock(void);
void fb_os_wait(fb_condition condition); /* with the lock held; may return early */
void fb_os_wake_one(fb_condition condition);
/* Lets another thread that is waiting for this core run. */
void fb_os_yield(void);

/* Starts the pool's thread number `index`, from 1, detached. It runs fb_pool_work(argument). */
bool fb_os_start_worker(int index, void *argument);
/* Arranges for the child of a fork to get a fresh lock and to call fb_pool_forget_workers. */
void fb_os_watch_forks(void);

/* Whether this process may use AMX. The first call asks the system, and its answer stands. */
bool fb_os_allows_amx(void);

int64_t fb_os_nanoseconds(void);

#endif
