/* What the files of this folder agree on about host names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HOSTS_TOO_MANY "over the limit of 1,048,576 hosts"

enum {
    HOST_MAX_DIGITS = 19 /* in a range: what always fits 64 bits */
};

static inline bool host_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline size_t host_digit_span(const char *text)
{
    size_t length = 0;
    while (host_is_digit(text[length]))
        length++;
    return length;
}

static inline size_t host_name_span(const char *text)
{
    for (size_t length = 0;; length++) {
        char c = text[length];
        if (!host_is_digit(c) && !(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z') && c != '-' &&
            c != '.' && c != '_')
            return length;
    }
}

static inline uint64_t host_number(const char *digits, size_t length)
{
    uint64_t number = 0;
    for (size_t i = 0; i < length; i++)
        number = number * 10 + (uint64_t)(digits[i] - '0');
    return number;
}

/* Whether a range whose first number has `width` digits would spell its number like this. */
static inline bool host_fits_width(const char *digits, size_t length, size_t width)
{
    return length == width || (length > width && *digits != '0');
}
