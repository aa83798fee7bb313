// The whole public interface. docs/library.md describes it.
#pragma once

#include "tilewright/cloud.hpp"
#include "tilewright/context.hpp"
#include "tilewright/error.hpp"
#include "tilewright/expression.hpp"
#include "tilewright/fusion.hpp"
#include "tilewright/glue.hpp"
#include "tilewright/plan.hpp"
#include "tilewright/problem.hpp"
#include "tilewright/quantization.hpp"
#include "tilewright/sequence.hpp"
#include "tilewright/sparse_map.hpp"
#include "tilewright/tensor.hpp"
#include "tilewright/text.hpp"
#include "tilewright/tune.hpp"
#include "tilewright/types.hpp"
