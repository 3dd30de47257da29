/* FMI 2's logger is variadic, and Rust cannot define such a function. */
#include <stdarg.h>
#include <stdio.h>

/* `message` is the instance's buffer of 512 bytes. It keeps the first complaint, since later ones follow from it. */
void rlsmith_fmi2_log(char *message, const char *instance, int status, const char *category, const char *format, ...) {
    (void)instance, (void)category;
    if (status < 2 || !message || message[0] || !format) return;
    va_list values;
    va_start(values, format);
    vsnprintf(message, 512, format, values);
    va_end(values);
}
