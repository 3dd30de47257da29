/* The interface between rlsmith and a simulator in a shared library. docs/native.md explains it.
 *
 * The library defines the six functions below. It is called from one thread at a time, and keeps no pointer that it
 * is given beyond the call. Arrays with an entry or a row for each instance hold the first instance's first.
 */
#ifndef RLSMITH_ENV_H
#define RLSMITH_ENV_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define RLSMITH_API __declspec(dllexport)
#else
#define RLSMITH_API __attribute__((visibility("default")))
#endif

#define RLSMITH_ENV_VERSION 1

/* Status codes. 0 is none of them, since code that stops half-way often returns it. */
#define RLSMITH_OK 1
#define RLSMITH_FAILED 2  /* The episodes of this call are lost, and the run goes on. */
#define RLSMITH_REFUSED 3 /* Nothing can work, as with a wrong argument. The job ends with the frame's message. */

/* Flags of a description. */
#define RLSMITH_MASKED 1u       /* The library fills in `masks`. */
#define RLSMITH_ONE_INSTANCE 2u /* A process can hold only one instance, so each gets a process of its own. */

#define RLSMITH_MESSAGE_SIZE 512

/* One number of an observation or an action: one of the integers from 0 to choices - 1, or, if `choices` is 0, a real
 * number between the bounds, which may be infinite. */
typedef struct {
    double low, high;
    uint32_t choices;
} rlsmith_slot;

/* A setting that --arg, --vary or a task file may change. It is text if `text` is not NULL, and otherwise a number. */
typedef struct {
    const char *name;
    double number;
    const char *text;
} rlsmith_argument;

typedef struct {
    const rlsmith_slot *observation;
    const rlsmith_slot *action;
    const char *const *info;           /* The names of further numbers, for scores, limits and reward formulas. */
    const rlsmith_argument *arguments; /* With their defaults. */
    uint32_t observation_len, action_len, info_len, arguments_len;
    uint32_t max_episode_steps; /* rlsmith cuts episodes off here. 0 for no limit. */
    uint32_t flags;
} rlsmith_description;

typedef struct {
    uint64_t seed;                     /* One seed should always give one episode. */
    const rlsmith_argument *arguments; /* The episode's values, in the description's order. */
    const double *observation;         /* Usually NULL. Otherwise a wish to start in the state that shows this. */
} rlsmith_start;

/* What a call fills in. `terminated`, `truncated` and `failed` arrive as 0. */
typedef struct {
    double *observations; /* At an episode's last step, its final observation. */
    double *rewards;
    double *infos;
    uint8_t *masks;      /* For each choice of each action slot that has choices, whether it is legal now. */
    uint8_t *terminated; /* The task itself has ended. */
    uint8_t *truncated;  /* The episode was cut off, and could have gone on. */
    uint8_t *failed;     /* This instance alone has lost its episode. */
    char *message;       /* Why something failed or was refused, in up to RLSMITH_MESSAGE_SIZE bytes. */
} rlsmith_frame;

/* Returns RLSMITH_ENV_VERSION. */
RLSMITH_API uint32_t rlsmith_version(void);

/* The description, and all that it points to, must last. */
RLSMITH_API const rlsmith_description *rlsmith_describe(void);

/* Makes a batch of `count` instances, or returns NULL. Several batches may be open at once. */
RLSMITH_API void *rlsmith_open(uint32_t count);

/* Starts an episode in one instance, and writes its observation, mask and info. */
RLSMITH_API int32_t rlsmith_reset(void *batch, uint32_t instance, const rlsmith_start *start, rlsmith_frame *frame);

/* Steps every instance. None restarts by itself: one whose episode has ended is reset before the next step. */
RLSMITH_API int32_t rlsmith_step(void *batch, const double *actions, rlsmith_frame *frame);

RLSMITH_API void rlsmith_close(void *batch);

#ifdef __cplusplus
}
#endif

#endif
