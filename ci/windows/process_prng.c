/* Extensions written in Rust import this function from bcryptprimitives.dll, which Wine 8 lacks. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *buffer, SIZE_T size) {
    return RtlGenRandom(buffer, (ULONG)size);
}
