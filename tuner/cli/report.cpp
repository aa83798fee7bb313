#include "tuner/cli/report.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "generator/problem.hpp"
#include "generator/roofline.hpp"
#include "tuner/cli/output.hpp"
#include "tuner/known_device.hpp"

namespace tilewright::cli {
namespace {

constexpr const char* style = R"(
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
svg { width: 100%; max-width: 56rem; font-size: 12px; fill: currentColor }
line { stroke: #8884 }
polyline { fill: none; stroke: #888; stroke-width: 1.5 }
circle { fill: currentColor; fill-opacity: .6; stroke: currentColor }
circle.estimate { fill-opacity: 0 }
.op0 { color: #2a7fd4 } .op1 { color: #d9730d } .op2 { color: #1a9c6b }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .5rem; border-bottom: 1px solid #8884; text-align: left }
.number { text-align: right; white-space: nowrap }
)";

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char each : printable(text)) {
    safe += !std::string_view("&<>\"'").contains(each) ? std::string(1, each) : fmt::format("&#{};", int(each));
  }
  return safe;
}

struct Row {
  const Entry* entry;
  Roofline roofline;

  [[nodiscard]] bool does_work() const { return roofline.operations > 0 && entry->time_us > 0; }
  [[nodiscard]] double intensity() const { return roofline.operations / roofline.bytes; }
  [[nodiscard]] double tops() const { return does_work() ? roofline.operations / entry->time_us * 1e-6 : 0; }
  [[nodiscard]] double share_of_floor() const { return does_work() ? roofline.floor_us() / entry->time_us : 1; }
};

/// A logarithmic axis that grows by whole decades.
struct Axis {
  double first_pixel, last_pixel;
  int least = 0, most = 1;

  void include(double value) {
    const double decade = std::clamp(std::log10(value), -9.0, 9.0);
    least = std::min(least, int(std::floor(decade)));
    most = std::max(most, int(std::ceil(decade)));
  }
  [[nodiscard]] double operator()(double value) const {
    return std::lerp(first_pixel, last_pixel, std::clamp((std::log10(value) - least) / (most - least), 0.0, 1.0));
  }
};

std::string grid_of(const Axis& x, const Axis& y) {
  std::string svg;
  for (int decade = x.least; decade <= x.most; ++decade) {
    const double value = std::pow(10, decade);
    svg += fmt::format(R"(<line x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/>)"
                       R"(<text x="{0:.1f}" y="{1}" dy="16" text-anchor="middle">{3:g}</text>)",
                       x(value), y.first_pixel, y.last_pixel, value);
  }
  for (int decade = y.least; decade <= y.most; ++decade) {
    const double value = std::pow(10, decade);
    svg += fmt::format(R"(<line y1="{0:.1f}" y2="{0:.1f}" x1="{1}" x2="{2}"/>)"
                       R"(<text y="{0:.1f}" x="{1}" dx="-6" dy="4" text-anchor="end">{3:g}</text>)",
                       y(value), x.first_pixel, x.last_pixel, value);
  }
  return svg + R"(<text x="430" y="442" text-anchor="middle">operations per byte</text>)"
               R"svg(<text transform="translate(14 205) rotate(-90)" text-anchor="middle">TOP/s</text>)svg";
}

std::string plot_of(std::vector<Row> rows) {
  std::erase_if(rows, [](const Row& row) { return !row.does_work(); });
  if (rows.empty()) return "";
  const double terabytes_per_s = rows.front().roofline.peak_bytes_per_us * 1e-6;
  Axis x{70, 790};
  Axis y{400, 10};
  std::set<double> peaks_tops;
  for (const Row& row : rows) {
    const double peak = *peaks_tops.insert(row.roofline.peak_operations_per_us * 1e-6).first;
    for (const double intensity : {row.intensity(), peak / terabytes_per_s}) x.include(intensity);
    for (const double tops : {row.tops(), peak}) y.include(tops);
  }
  const double first_intensity = std::pow(10, x.least);
  y.include(first_intensity * terabytes_per_s);

  std::string svg = R"(<svg viewBox="0 0 880 450" role="img" aria-label="Roofline">)" + grid_of(x, y);
  for (const double peak : peaks_tops) {
    svg += fmt::format(R"(<polyline points="{0},{1:.1f} {2:.1f},{3:.1f} {4},{3:.1f}"/>)"
                       R"(<text x="{4}" y="{3:.1f}" dx="6" dy="4">{5:.0f} TOP/s</text>)",
                       x.first_pixel, y(first_intensity * terabytes_per_s), x(peak / terabytes_per_s), y(peak),
                       x.last_pixel, peak);
  }
  std::map<std::size_t, std::string> operators;
  for (const Row& row : rows) {
    const std::string name = describe(row.entry->problem);
    operators.emplace(row.entry->problem.index(), name.substr(0, name.find(' ')));
    svg += fmt::format(R"(<circle class="op{}{}" cx="{:.1f}" cy="{:.1f}" r="4"><title>{}: {:.2f} us</title></circle>)",
                       row.entry->problem.index(), row.entry->measured ? "" : " estimate", x(row.intensity()),
                       y(row.tops()), escaped(name), row.entry->time_us);
    svg += '\n';
  }
  svg += "</svg>\n<p>";
  for (const auto& [index, name] : operators) svg += fmt::format(R"(<b class="op{}">● {}</b> &ensp;)", index, name);
  return svg + fmt::format("Hollow points are estimates. The slope is {:.2f} TB/s.</p>\n", terabytes_per_s);
}

std::string table_of(std::vector<Row> rows) {
  std::ranges::stable_sort(rows, {}, &Row::share_of_floor);
  std::string html = R"(<table><tr><th>problem<th class="number">us<th class="number">floor, us)"
                     R"(<th class="number">floor / time<th>bound by<th class="number">TOP/s<th>source<th>config)";
  for (const Row& row : rows) {
    const auto& [entry, roofline] = row;
    html += fmt::format(R"(<tr><td>{0}<td class="number">{1:.2f}<td class="number">{2:.2f})"
                        R"(<td class="number"><meter value="{3:.2f}"></meter> {3:.2f}<td>{4})"
                        R"(<td class="number">{5:.1f}<td>{6}<td><code>{7}</code>)",
                        escaped(describe(entry->problem)), entry->time_us, roofline.floor_us(), row.share_of_floor(),
                        roofline.math_us() > roofline.memory_us() ? "math" : "memory", row.tops(),
                        name_of(source_of(*entry)), escaped(name_of(entry->config)));
    html += '\n';
  }
  return html + "</table>\n";
}

/// Each layer with the best of its entries: a measurement before an estimate, and then the faster.
std::string model_view_of(std::vector<Row> rows, const std::vector<NamedProblem>& layers) {
  if (layers.empty()) return "";
  std::ranges::sort(rows, {}, [](const Row& row) { return std::pair(!row.entry->measured, row.entry->time_us); });
  std::map<std::string, const Row*> best;
  for (const Row& row : rows) best.emplace(describe(row.entry->problem), &row);

  double total_us = 0;
  double floor_us = 0;
  std::size_t known = 0;
  for (const NamedProblem& layer : layers) {
    const auto found = best.find(describe(layer.problem));
    if (found == best.end()) continue;
    total_us += found->second->entry->time_us;
    floor_us += found->second->roofline.floor_us();
    ++known;
  }

  std::string html = fmt::format(
      "<h3>The model</h3>\n<p>{} of its {} layers have an entry. One after another, those take {:.2f} us, and their "
      "floors add up to {:.2f} us.</p>\n"
      R"(<table><tr><th>layer<th>problem<th class="number">us<th class="number">share of the total)"
      R"(<th class="number">over the floor, us<th>source)",
      known, layers.size(), total_us, floor_us);
  for (const NamedProblem& layer : layers) {
    const std::string problem = describe(layer.problem);
    html += fmt::format("\n<tr><td>{}<td>{}", escaped(layer.name), escaped(problem));
    const auto found = best.find(problem);
    if (found == best.end()) {
      html += "<td><td><td><td>no entry";
      continue;
    }
    const auto& [entry, roofline] = *found->second;
    const double share = total_us > 0 ? entry->time_us / total_us : 0;
    html += fmt::format(R"(<td class="number">{:.2f}<td class="number"><meter value="{:.3f}"></meter> {:.1f}%)"
                        R"(<td class="number">{:.2f}<td>{})",
                        entry->time_us, share, 100 * share, entry->time_us - roofline.floor_us(),
                        name_of(source_of(*entry)));
  }
  return html + "\n</table>\n<h3>All entries</h3>\n";
}

std::string section_of(const std::vector<const Entry*>& entries, const std::vector<NamedProblem>& layers) {
  const Device device = device_for(entries.front()->device);
  std::vector<Row> rows;
  rows.reserve(entries.size());
  for (const Entry* entry : entries) rows.push_back({entry, roofline_of(entry->problem, device)});
  return fmt::format("<h2>{} (sm_{}, {} SMs)</h2>\n{}{}{}", escaped(device.name), device.architecture, device.sm_count,
                     model_view_of(rows, layers), plot_of(rows), table_of(rows));
}

}  // namespace

std::string html_report(const std::string& title, const std::vector<Entry>& entries,
                        const std::vector<NamedProblem>& layers) {
  std::map<DeviceKey, std::vector<const Entry*>> by_device;
  for (const Entry& entry : entries) by_device[key_of(entry.device)].push_back(&entry);
  std::string html = fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Tilewright: {0}</title><style>{1}</style>
<h1>Tilewright: {0}</h1>
<p>Entries: {2}. A floor is one launch, plus the longer of the arithmetic at the GPU's peak rate and moving each operand
once. Tables of entries begin with the problems that are furthest from their floor.</p>
)",
                                 escaped(title), style, entries.size());
  for (const auto& [key, own] : by_device) html += section_of(own, layers);
  return html + "</html>\n";
}

}  // namespace tilewright::cli
