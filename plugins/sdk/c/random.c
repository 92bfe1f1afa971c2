// Seeded random numbers, from the generator SplitMix64.

#include <math.h>

#include "sandlot.h"

double sandlot_uniform(sandlot_rng *rng, double low, double high) {
    uint64_t bits = rng->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return low + (high - low) * (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

double sandlot_normal(sandlot_rng *rng) {
    double radius = sqrt(-2 * log(1 - sandlot_uniform(rng, 0, 1)));
    return radius * cos(sandlot_uniform(rng, 0, 2 * M_PI));
}

uint32_t sandlot_below(sandlot_rng *rng, uint32_t count) { return (uint32_t)sandlot_uniform(rng, 0, count); }
