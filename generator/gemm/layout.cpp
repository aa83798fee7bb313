#include "generator/gemm/layout.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace tilewright {
namespace {

/// Hands out consecutive parts of the workspace.
class Workspace {
 public:
  Address take(i64 bytes) {
    // Large parts start on a cache line; small ones should not double in size for it.
    used_bytes_ = round_up(used_bytes_, bytes > 65536 ? 128 : vector_bytes);
    const Address address{operand_workspace, used_bytes_};
    used_bytes_ += bytes;
    return address;
  }

  Matrix place(Matrix matrix, i64 pitch_bytes) {
    matrix.strides = {pitch_bytes, matrix.count > 1 ? matrix.rows * pitch_bytes : 0};
    matrix.address = take(matrix.count * matrix.rows * pitch_bytes);
    matrix.base_align_bytes = vector_bytes;
    return matrix;
  }

  [[nodiscard]] i64 used_bytes() const { return used_bytes_; }

 private:
  i64 used_bytes_ = 0;
};

Matrix repacked(Matrix matrix, Repack repack, Workspace& workspace) {
  if (repack == Repack::none) return matrix;
  if (transposes(repack, matrix.k_major)) {
    std::swap(matrix.rows, matrix.cols);
    matrix.k_major = !matrix.k_major;
  }
  if (repack == Repack::slice) matrix.cols = slice_planes * round_up(matrix.cols, sliced_piece_bytes / 4);
  // Rows that start inside a cache line load slowly, so all but short ones are padded to whole lines.
  const i64 bytes = matrix.row_bytes();
  return workspace.place(matrix, round_up(bytes, bytes > 512 ? 128 : bytes > 64 ? 32 : vector_bytes));
}

StatedMatrix stated(const Matrix& matrix) {
  return {.address = 0,
          .batch_bytes = matrix.strides.batch_bytes,
          .extent_bytes = matrix.k_major ? matrix.strides.row_bytes : matrix.element_bytes,
          .depth_bytes = matrix.k_major ? matrix.element_bytes : matrix.strides.row_bytes};
}

/// Tiles that run together should cover a square, unless a wider band of X stays in L2 while Y streams past.
u32 band_of(const Gemm& gemm, const Tiling& tiling, const Device& device) {
  const double square = std::sqrt(double(device.sm_count) * tiling.tile_y / tiling.tile_x / 2);
  const double cached =
      device.l2_bytes / 4.0 / (tiling.tile_x * double(std::max<i64>(gemm.k, 1)) * bytes_of(gemm.type));
  const double widest = std::max({square * 1.5, cached, 1.0});
  return u32(ceil_div(tiling.tiles_x(), i64(std::ceil(double(tiling.tiles_x()) / widest))));
}

/// Inputs that arrive within a few microseconds are fetched whole. Of larger ones only the start could be, which
/// helps where memory sets the pace and the first tiles read just that; elsewhere it would delay them.
PrefetchSizes prefetch_sizes(const Gemm& gemm, const GemmLayout& layout, const Device& device) {
  if (!device.has().bulk_prefetch) return {};
  const i64 read_bytes = layout.a.data_bytes() + layout.b.data_bytes();
  const bool small = read_bytes <= device.l2_bytes / 6;
  const bool streams = 2 * read_bytes >= layout.out.data_bytes() &&
                       GemmOperator::work(gemm).operations < 128.0 * double(read_bytes + layout.out.data_bytes());
  const auto bytes = [&](const Matrix& matrix) -> u32 {
    if (matrix.address.operand == operand_workspace || matrix.span_bytes() > matrix.data_bytes() * 5 / 4) return 0;
    const bool read_in_order = matrix.count > 16 || (matrix.k_major && matrix.row_bytes() <= 2048);
    return small                      ? matrix.span_bytes()
           : streams && read_in_order ? std::min<i64>(matrix.span_bytes(), device.l2_bytes / 12)
                                      : 0;
  };
  return {bytes(layout.a), bytes(layout.b)};
}

}  // namespace

GemmLayout lay_out(const Gemm& gemm, const Config& config, const Target& target) {
  Workspace workspace;
  const Matrix a = repacked(matrix_a(gemm), config.repack_a, workspace);
  const Matrix b = repacked(matrix_b(gemm), config.repack_b, workspace);
  const auto* warpgroup = std::get_if<WarpgroupConfig>(&config.kernel);
  const bool reduces = config.split_k > 1 && (warpgroup == nullptr || !warpgroup->cluster_split);
  Matrix out = matrix_c(gemm);
  if (reduces) {
    out.element_bytes = 4;
    out.cols = round_up(gemm.n, 4);
    out.count = gemm.batch * config.split_k;
    out = workspace.place(out, out.row_bytes());
  }
  // Without room for the weights' sums, each tile computes its own, slowly.
  std::optional<Address> weight_sums;
  const bool takes_quantization = GemmOperator::epilogue(gemm).takes_quantization();
  if (takes_quantization && gemm.k > 0 && !is_empty(gemm) && b.count * gemm.n <= INT32_MAX) {
    Workspace larger = workspace;
    const Address address = larger.take(b.count * gemm.n * 4);
    if (larger.used_bytes() <= target.workspace_limit_bytes)
      std::tie(weight_sums, workspace) = std::pair(address, larger);
  }
  EpilogueSpec last = epilogue_spec(gemm);
  last.sums_weights = takes_quantization && !weight_sums;
  const Multiplication multiplication{gemm.type, gemm.math, a.spec(), b.spec(),
                                      reduces ? partial_sums_spec(gemm.type) : last};
  return {a, b, out, multiplication, last, reduces, weight_sums, workspace.used_bytes()};
}

GemmShape gemm_shape(const Gemm& gemm, const GemmLayout& layout, const Tiling& tiling, int split_k,
                     const Device& device) {
  return {.m = int(gemm.m),
          .n = int(gemm.n),
          .k = int(gemm.k),
          .a = layout.a.strides,
          .b = layout.b.strides,
          .c = {int(layout.out.rows), int(layout.out.cols), layout.out.strides, 0, int(gemm.m)},
          .order = TileOrder({.tiles_x = u32(tiling.tiles_x()),
                              .tiles_y = u32(tiling.tiles_y()),
                              .batch = u32(gemm.batch),
                              .splits = u32(split_k),
                              .band = band_of(gemm, tiling, device),
                              .stages = u32(ceil_div(gemm.k, tiling.depth))}),
          .prefetch = prefetch_sizes(gemm, layout, device)};
}

ParameterBlock gemm_parameters(const Gemm& gemm, const GemmLayout& layout, const GemmShape& shape) {
  ParameterBlock parameters(GemmParameters{.a = 0,
                                           .b = 0,
                                           .shape = shape,
                                           .epilogue = epilogue_arguments(gemm, layout),
                                           .stated_a = stated(matrix_a(gemm)),
                                           .stated_b = stated(matrix_b(gemm))});
  parameters.put_pointer(offsetof(GemmParameters, stated_a.address), matrix_a(gemm).address);
  parameters.put_pointer(offsetof(GemmParameters, stated_b.address), matrix_b(gemm).address);
  parameters.put_pointer(offsetof(GemmParameters, a), layout.a.address);
  parameters.put_pointer(offsetof(GemmParameters, b), layout.b.address);
  bind_arguments(parameters, offsetof(GemmParameters, epilogue), gemm, layout, layout.out.address);
  return parameters;
}

EpilogueArguments epilogue_arguments(const Gemm& gemm, const GemmLayout& layout) {
  const StatedMatrix b = stated(layout.b);
  EpilogueArguments arguments{};
  arguments.weight_sums = {.sums = 0,
                           .weights = 0,
                           .batch_bytes = b.batch_bytes,
                           .column_bytes = b.extent_bytes,
                           .depth_bytes = b.depth_bytes,
                           .depth = int(gemm.k),
                           .batch_columns = layout.b.count > 1 ? int(gemm.n) : 0};
  return arguments;
}

void bind_arguments(ParameterBlock& parameters, std::size_t offset, const Gemm& gemm, const GemmLayout& layout,
                    Address out) {
  bind_epilogue(parameters, offset, operands_of(gemm), out);
  offset += offsetof(EpilogueArguments, weight_sums);
  parameters.put_pointer(offset + offsetof(WeightSums, weights), layout.b.address);
  parameters.put_pointer(offset + offsetof(WeightSums, sums), layout.weight_sums);
}

}  // namespace tilewright
