/* A Windows program that hands its name and arguments to the Linux program SCRIPT, and waits for it. */
#include <stdlib.h>
#include <windows.h>

typedef LONG WINAPI spawn_function(char **arguments, int wait);

int main(int count, char **arguments) {
    spawn_function *spawn =
        (spawn_function *)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
    char **command = calloc((size_t)count + 2, sizeof *command);
    if (!spawn || !command)
        return EXIT_FAILURE;
    command[0] = SCRIPT;
    for (int index = 0; index < count; index++)
        command[index + 1] = arguments[index];
    return spawn(command, TRUE);
}
