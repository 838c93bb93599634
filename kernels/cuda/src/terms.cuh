// What adapters add to a product's sums, before its bias. adapters.cu computes them.
#pragma once

#include "tiles.cuh"

// Adding this changes no float, not even the sign of a zero.
constexpr float NO_TERM = -0.0f;

INLINE float term(const Terms& t, int type, int row, int column) {
  const int stacked = t.first + (t.up ? column / 2 + column % 2 * t.up : column);
  return column < t.columns ? widen(type, *at(t.values, row, stacked)) : NO_TERM;
}
