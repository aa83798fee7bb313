#include "generator/architecture.hpp"

#include <array>

namespace tilewright {
namespace {

using Features = Architecture::Features;

constexpr Features turing{.int4_mma = true, .full_rate_mma_sync = true};
constexpr Features ampere{.async_copy = true, .tf32 = true, .int4_mma = true, .full_rate_mma_sync = true};
constexpr Features ada{.async_copy = true, .tf32 = true, .fp8 = true, .int4_mma = true, .full_rate_mma_sync = true};
constexpr Features hopper{.async_copy = true,
                          .tf32 = true,
                          .fp8 = true,
                          .wgmma = true,
                          .clusters = true,
                          .bulk_prefetch = true,
                          .dependent_launch = true};
constexpr Features blackwell{
    .async_copy = true, .tf32 = true, .fp8 = true, .clusters = true, .bulk_prefetch = true, .dependent_launch = true};
constexpr Features blackwell_rtx{.async_copy = true,
                                 .tf32 = true,
                                 .fp8 = true,
                                 .full_rate_mma_sync = true,
                                 .clusters = true,
                                 .bulk_prefetch = true,
                                 .dependent_launch = true};

// The limits are those of libcu++'s cuda::arch_traits. The rates follow from the dense figures of NVIDIA's data sheets.
// clang-format off
constexpr std::array architectures = std::to_array<Architecture>({
    //    shared KiB  threads   f32   f16    s8  usable
    { 75,   64,  64,   1024,  {  64,  512, 1024,  512}, turing},
    { 80,  163, 164,   2048,  {  64, 1024, 2048, 1024}, ampere},
    { 86,   99, 100,   1536,  { 128,  512, 1024,  512}, ampere},
    { 87,  163, 164,   1536,  { 128, 1024, 2048, 1024}, ampere},
    { 88,   99, 100,   1536,  { 128,  512, 1024,  512}, ampere},
    { 89,   99, 100,   1536,  { 128,  512, 1024,  512}, ada},
    { 90,  227, 228,   2048,  { 128, 2048, 4096, 2048}, hopper},
    {100,  227, 228,   2048,  { 128, 4096, 8192, 2048}, blackwell},
    {103,  227, 228,   2048,  { 128, 4096,  256, 2048}, blackwell},
    {110,  227, 228,   1536,  { 128, 4096, 8192, 2048}, blackwell},
    {120,   99, 100,   1536,  { 128,  512, 1024,  512}, blackwell_rtx},
});
// clang-format on

}  // namespace

Architecture architecture_numbered(int number) {
  Architecture nearest = architectures.front();
  for (const Architecture& each : architectures) {
    if (each.number <= number) nearest = each;
  }
  nearest.has.wgmma = nearest.has.wgmma && nearest.number == number;
  nearest.number = number;
  return nearest;
}

}  // namespace tilewright
