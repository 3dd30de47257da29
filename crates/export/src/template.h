/*
@USAGE@
 *
 * C99, with no heap, no libraries and no global state.
 */
#ifndef POLICY_EXPORT_H
#define POLICY_EXPORT_H

#include <stddef.h>

enum {
@SIZES@
};

/* For a one-hot input, `centre` is the value that lights it. */
static const struct { long source; int one_hot; double centre, scale, clip; } policy_features[] = {
@FEATURES@
};

/* Activations: 0 none, 1 ReLU, 2 tanh, 3 ELU. */
static const struct { int is_norm, activation; long inputs, outputs, start; } policy_layers[] = {
@LAYERS@
};

static const float policy_parameters[] = {
@PARAMETERS@
};

static const struct { long slot; int integer; double centre, scale, low, high, log_std; } policy_reals[] = {
@REALS@
};

static const struct { long slot, first, count; double start; } policy_choices[] = {
@CHOICES@
};

/* For a policy of rules. A branch is a later split, or the number of splits plus that of an expert. */
static const struct { long input; float threshold; long below, above; } policy_splits[] = {
@SPLITS@
};

static inline double policy_clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

/* A short series at x / 256, squared eight times. */
static inline double policy_exp(double x) {
    double y = 1, small = policy_clamp(x, -60, 60) / 256;
    for (int term = 8; term > 0; term--) y = 1 + y * small / term;
    for (int squaring = 0; squaring < 8; squaring++) y *= y;
    return y;
}

static inline double policy_tanh(double x) {
    return 1 - 2 / (policy_exp(2 * x) + 1);
}

/* Newton's method falls towards the root from above, until rounding stops it. */
static inline double policy_sqrt(double x) {
    double root = x > 1 ? x : 1, next;
    while ((next = (root + x / root) / 2) < root) root = next;
    return root;
}

/* To the nearest whole number, ties to even. */
static inline double policy_round(double x) {
    if (!(x > -4e15 && x < 4e15)) return x;
    long long whole = (long long)x;
    double rest = x - (double)whole;
    if (rest > 0.5 || (rest == 0.5 && whole % 2)) whole++;
    if (rest < -0.5 || (rest == -0.5 && whole % 2)) whole--;
    return (double)whole;
}

/* Runs the network on a stack of observations. The outputs replace `values`. */
static inline void policy_forward(const double *stack, float *values) {
    float next[POLICY_WIDEST];
    for (long i = 0; i < POLICY_FEATURES; i++) {
        double offset = stack[policy_features[i].source] - policy_features[i].centre, clip = policy_features[i].clip;
        values[i] = policy_features[i].one_hot ? (float)(offset >= 0 && offset < 1)
                                               : (float)policy_clamp(offset * policy_features[i].scale, -clip, clip);
    }
    long branch = 0;
    while (branch < POLICY_SPLITS) {
        int is_below = values[policy_splits[branch].input] <= policy_splits[branch].threshold;
        branch = is_below ? policy_splits[branch].below : policy_splits[branch].above;
    }
    for (long l = 0; l < POLICY_LAYERS; l++) {
        long inputs = policy_layers[l].inputs, outputs = policy_layers[l].outputs;
        const float *weights = policy_parameters + policy_layers[l].start;
        if (policy_layers[l].is_norm) {
            double mean = 0, variance = 0;
            for (long i = 0; i < inputs; i++) mean += values[i] / (double)inputs;
            for (long i = 0; i < inputs; i++) variance += (values[i] - mean) * (values[i] - mean) / (double)inputs;
            double deviation = policy_sqrt(variance + 1e-5);
            for (long o = 0; o < outputs; o++)
                next[o] = (float)((values[o] - mean) / deviation) * weights[o] + weights[outputs + o];
        } else {
            for (long o = 0; o < outputs; o++) {
                float sum = weights[inputs * outputs + o];
                for (long i = 0; i < inputs; i++) sum += weights[o * inputs + i] * values[i];
                next[o] = sum;
            }
        }
        for (long o = 0; o < outputs; o++) {
            int activation = policy_layers[l].activation;
            if (activation == 2) values[o] = (float)policy_tanh(next[o]);
            else if (activation == 0 || next[o] > 0) values[o] = next[o];
            else values[o] = activation == 1 ? 0.0f : (float)(policy_exp(next[o]) - 1);
        }
    }
    for (long r = 0; r < POLICY_REALS; r++) values[r] = values[(branch - POLICY_SPLITS) * POLICY_REALS + r];
}

/* The continuous parts in the learner's units, then the index of each choice. */
static inline void policy_decide(const double *stack, const unsigned char *mask, const float *noise, double *decision) {
    float outputs[POLICY_WIDEST];
    policy_forward(stack, outputs);
    for (long r = 0; r < POLICY_REALS; r++) {
        double value = outputs[r];
        if (noise) {
            double log_std = POLICY_SQUASHED ? policy_clamp(outputs[(POLICY_REALS + r) % POLICY_WIDEST], -20, 2)
                                             : policy_reals[r].log_std;
            value += policy_exp(log_std) * noise[r];
        }
        decision[r] = POLICY_SQUASHED ? policy_tanh(value) : value;
    }
    for (long c = 0; c < POLICY_CHOICES; c++) {
        long best = -1;
        float best_score = 0;
        for (long i = 0; i < policy_choices[c].count; i++) {
            long entry = policy_choices[c].first + i;
            float score = outputs[POLICY_REALS + entry] + (noise ? noise[POLICY_REALS + entry] : 0.0f);
            if ((!mask || mask[entry]) && (best < 0 || score > best_score)) best = i, best_score = score;
        }
        decision[POLICY_REALS + c] = best < 0 ? 0 : (double)best;
    }
}

/* A state is: whether the episode has started, the steps left to hold the decision, the decision, the stack, and for
   a policy with a clock the decisions so far. */
static inline const double *policy_remember(const double *observation, const unsigned char *mask, const float *noise,
                                            double *state) {
    double *decision = state + 2, *stack = decision + POLICY_ACTION_LEN;
    int keeps = state[0] != 0 && state[1] > 0;
    for (long c = 0; keeps && mask && c < POLICY_CHOICES; c++) {
        double index = policy_clamp(decision[POLICY_REALS + c], 0, (double)(policy_choices[c].count - 1));
        keeps = mask[policy_choices[c].first + (long)index];
    }
    if (keeps) {
        state[1] -= 1;
        return decision;
    }
    for (long i = 0; i < POLICY_STACK_LEN; i++) {
        long later = i + POLICY_OBSERVATION_LEN;
        stack[i] = state[0] != 0 && later < POLICY_STACK_LEN ? stack[later] : observation[i % POLICY_OBSERVATION_LEN];
    }
    if (POLICY_CLOCK) stack[POLICY_STACK_LEN] = state[0] != 0 ? stack[POLICY_STACK_LEN] + 1 : 0;
    state[0] = 1;
    state[1] = POLICY_REPEAT - 1;
    policy_decide(stack, mask, noise, decision);
    return decision;
}

static inline void policy_act(size_t batch, const double *observations, const unsigned char *masks, const float *noise,
                              double *states, double *actions) {
    for (size_t row = 0; row < batch; row++) {
        const double *observation = observations + row * POLICY_OBSERVATION_LEN;
        const unsigned char *mask = masks ? masks + row * POLICY_MASK_LEN : NULL;
        const float *draws = noise && POLICY_NOISE_LEN > 0 ? noise + row * POLICY_NOISE_LEN : NULL;
        double fresh[POLICY_ACTION_LEN], *action = actions + row * POLICY_ACTION_LEN;
        const double *decision = fresh;
        if (POLICY_STATE_LEN > 0) decision = policy_remember(observation, mask, draws, states + row * POLICY_STATE_LEN);
        else policy_decide(observation, mask, draws, fresh);
        for (long r = 0; r < POLICY_REALS; r++) {
            double value = policy_reals[r].centre + policy_reals[r].scale * decision[r];
            if (policy_reals[r].integer) value = policy_round(value);
            action[policy_reals[r].slot] = policy_clamp(value, policy_reals[r].low, policy_reals[r].high);
        }
        for (long c = 0; c < POLICY_CHOICES; c++)
            action[policy_choices[c].slot] = policy_choices[c].start + decision[POLICY_REALS + c];
    }
}

#endif
