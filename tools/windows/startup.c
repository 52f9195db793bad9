/* The parts of Microsoft's msvcrt.lib that an extension module needs. Wine's import
   libraries lack them. Only check_windows.sh links this file. */
#include <windows.h>

typedef void (*initializer)(void);

/* The linker sorts the .CRT$XC* sections by name, so the static initializers in
   .CRT$XCU lie between these two. One of them fills __builtin_cpu_supports's table. */
#pragma section(".CRT$XCA", read)
#pragma section(".CRT$XCZ", read)
__declspec(allocate(".CRT$XCA")) const initializer initializers_start = NULL;
__declspec(allocate(".CRT$XCZ")) const initializer initializers_end = NULL;

/* Every object file that uses floating point refers to this symbol. */
int _fltused;

/* The DLL's entry point. */
BOOL WINAPI _DllMainCRTStartup(HINSTANCE module, DWORD reason, void *reserved) {
    if (reason != DLL_PROCESS_ATTACH)
        return TRUE;
    /* volatile prevents optimizations that assume entry stays within one object. */
    const initializer *volatile entry = &initializers_start;
    for (; entry < &initializers_end; entry++)
        if (*entry)
            (*entry)();
    return TRUE;
}
