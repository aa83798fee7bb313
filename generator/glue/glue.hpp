// The recipe of a Glue. A kernel is compiled for its types, its epilogue and the width of its accesses, and takes all
// sizes and strides as arguments.
#pragma once

#include "generator/recipe.hpp"
#include "tilewright/glue.hpp"

namespace tilewright {

/// Throws InputError unless glue can read `input` and write `out` by this epilogue.
void check_glue_epilogue(const Expression& epilogue, Type input, Type out);

/// A window's taps are the operand with the role of weights: those of the rows, and then those of the columns.
/// Throws InputError for glue that makes no sense.
Recipe glue_recipe(const Glue& glue);

}  // namespace tilewright
