// Seeded random numbers, from the generator SplitMix64.

#include <math.h>

#include "sandlot.h"

uint64_t sandlot_bits(sandlot_rng *rng) {
    uint64_t bits = rng->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

double sandlot_uniform(sandlot_rng *rng, double low, double high) {
    return low + (high - low) * (double)(sandlot_bits(rng) >> 11) * 0x1p-53;
}

double sandlot_normal(sandlot_rng *rng) {
    double radius = sqrt(-2 * log(1 - sandlot_uniform(rng, 0, 1)));
    return radius * cos(sandlot_uniform(rng, 0, 2 * M_PI));
}

uint32_t sandlot_below(sandlot_rng *rng, uint32_t count) { return (uint32_t)sandlot_uniform(rng, 0, count); }
