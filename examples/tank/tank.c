/* A tank that a lagging valve fills and that drains through a hole, as a co-simulation FMU.
 * -DFMI=2 or -DFMI=3 chooses the standard. The types are spelt out, so that it needs none of the standard's headers. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

enum { OK, WARNING, DISCARD, ERROR };
/* The value references, as build.py lists them. */
enum { TIME, VALVE, DRAW, LEVEL, INFLOW, AREA, HOLE, REALS, OVERFLOWS = REALS };

#define HEIGHT 2.0
#define MOST_INFLOW 0.3
#define VALVE_LAG 2.0
#define SUBSTEPS 5

typedef struct {
    double values[REALS];
    void *environment;
#if FMI == 2
    void (*log)(void *, const char *, int, const char *, const char *, ...);
#else
    void (*log)(void *, int, const char *, const char *);
#endif
} Tank;

static int reset(Tank *tank) {
    const double starts[REALS] = {[LEVEL] = 1, [AREA] = 1, [HOLE] = 0.1};
    for (int i = 0; i < REALS; i++) tank->values[i] = starts[i];
    return OK;
}

static int check(const Tank *tank) {
    if (tank->values[AREA] > 0) return OK;
#if FMI == 2
    if (tank->log) tank->log(tank->environment, "tank", ERROR, "logStatusError", "the area is %g", tank->values[AREA]);
#else
    if (tank->log) tank->log(tank->environment, ERROR, "logStatusError", "the area is not above 0");
#endif
    return ERROR;
}

static int advance(Tank *tank, double time, double size) {
    double *v = tank->values, h = size / SUBSTEPS;
    for (int i = 0; i < SUBSTEPS; i++) {
        v[INFLOW] += h * (MOST_INFLOW * fmin(fmax(v[VALVE], 0), 1) - v[INFLOW]) / VALVE_LAG;
        v[LEVEL] = fmax(v[LEVEL] + h * (v[INFLOW] - v[HOLE] * sqrt(fmax(v[LEVEL], 0)) - v[DRAW]) / v[AREA], 0);
    }
    v[TIME] = time + size;
    return OK;
}

static int get(const Tank *tank, const unsigned *references, size_t count, double *values) {
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= REALS) return ERROR;
        values[i] = tank->values[references[i]];
    }
    return OK;
}

static int set(Tank *tank, const unsigned *references, size_t count, const double *values) {
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= REALS) return ERROR;
        tank->values[references[i]] = values[i];
    }
    return OK;
}

#if FMI == 2

typedef struct {
    void (*log)(void *, const char *, int, const char *, const char *, ...);
    void *allocate, *free, *step_finished, *environment;
} Callbacks;

const char *fmi2GetVersion(void) { return "2.0"; }
const char *fmi2GetTypesPlatform(void) { return "default"; }

Tank *fmi2Instantiate(const char *name, int kind, const char *guid, const char *resources, const Callbacks *callbacks,
                      int visible, int logging) {
    Tank *tank = malloc(sizeof *tank);
    if (tank) tank->environment = callbacks->environment, tank->log = callbacks->log, reset(tank);
    return tank;
}

int fmi2SetupExperiment(Tank *tank, int has_tolerance, double tolerance, double start, int has_stop, double stop) {
    tank->values[TIME] = start;
    return OK;
}

int fmi2EnterInitializationMode(Tank *tank) { return OK; }
int fmi2ExitInitializationMode(Tank *tank) { return check(tank); }
int fmi2DoStep(Tank *tank, double time, double size, int is_final) { return advance(tank, time, size); }
int fmi2GetReal(Tank *tank, const unsigned *at, size_t count, double *values) { return get(tank, at, count, values); }
int fmi2SetReal(Tank *tank, const unsigned *at, size_t count, double *values) { return set(tank, at, count, values); }

int fmi2GetBoolean(Tank *tank, const unsigned *at, size_t count, int *values) {
    for (size_t i = 0; i < count; i++) values[i] = tank->values[LEVEL] > HEIGHT;
    return OK;
}

int fmi2Reset(Tank *tank) { return reset(tank); }
int fmi2Terminate(Tank *tank) { return OK; }
void fmi2FreeInstance(Tank *tank) { free(tank); }

#else

const char *fmi3GetVersion(void) { return "3.0"; }

Tank *fmi3InstantiateCoSimulation(const char *name, const char *token, const char *resources, bool visible, bool logging,
                                  bool has_events, bool returns_early, const unsigned *updated, size_t updated_count,
                                  void *environment, void (*log)(void *, int, const char *, const char *), void *update) {
    Tank *tank = malloc(sizeof *tank);
    if (tank) tank->environment = environment, tank->log = log, reset(tank);
    return tank;
}

int fmi3EnterInitializationMode(Tank *tank, bool has_tolerance, double tolerance, double start, bool has_stop,
                                double stop) {
    tank->values[TIME] = start;
    return OK;
}

int fmi3ExitInitializationMode(Tank *tank) { return check(tank); }

int fmi3DoStep(Tank *tank, double time, double size, bool is_final, bool *has_event, bool *has_ended, bool *is_early,
               double *reached) {
    *has_event = *has_ended = *is_early = false;
    *reached = time + size;
    return advance(tank, time, size);
}

int fmi3GetFloat64(Tank *tank, const unsigned *at, size_t count, double *values, size_t len) {
    return get(tank, at, count, values);
}

int fmi3SetFloat64(Tank *tank, const unsigned *at, size_t count, double *values, size_t len) {
    return set(tank, at, count, values);
}

int fmi3GetBoolean(Tank *tank, const unsigned *at, size_t count, bool *values, size_t len) {
    for (size_t i = 0; i < count; i++) values[i] = tank->values[LEVEL] > HEIGHT;
    return OK;
}

int fmi3Reset(Tank *tank) { return reset(tank); }
int fmi3Terminate(Tank *tank) { return OK; }
void fmi3FreeInstance(Tank *tank) { free(tank); }

#endif
