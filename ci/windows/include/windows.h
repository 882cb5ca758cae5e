/* On Arm, Wine 8 defines a function by the name of one of clang's intrinsics. */
#ifdef _M_ARM64
#define _InterlockedCompareExchange128 wine_InterlockedCompareExchange128
#endif
#include_next <windows.h>

/* Wine 8 exports these functions, but its headers do not declare them. */
WINBASEAPI WORD WINAPI GetActiveProcessorGroupCount(void);
WINBASEAPI BOOL WINAPI GetThreadGroupAffinity(HANDLE, GROUP_AFFINITY *);
WINBASEAPI BOOL WINAPI SetThreadGroupAffinity(HANDLE, const GROUP_AFFINITY *, GROUP_AFFINITY *);
