//! Charts as inline SVG.

use super::axis::{Axis, Scale};
use super::html::{Text, element};
use crate::table::{grouped, number};
use ctmc::{Bounds, Marginal, Picture, Type};

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 215.0;
const RIGHT: f64 = WIDTH - 10.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 38.0;
const LETTER_WIDTH: f64 = 6.5;
/// The style sheet's number of colours.
pub const COLOURS: usize = 8;
/// A curve with more points than this has no marks on them.
const MOST_MARKS: usize = 40;

pub struct Curve {
    pub name: String,
    pub points: Vec<(f64, Bounds)>,
}

struct Frame {
    across: Axis,
    up: Axis,
    left: f64,
}

impl Frame {
    fn new(across: Axis, up: Axis) -> Self {
        let up = up.rounded();
        let letters = up.ticks().map(|(_, text)| text.len()).max().unwrap_or(0);
        Self { across, up, left: 10.0 + LETTER_WIDTH * letters.max(4) as f64 }
    }

    fn x(&self, value: f64) -> f64 {
        self.left + (RIGHT - self.left) * self.across.place(value)
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * self.up.place(value)
    }

    fn point(&self, x: f64, y: f64) -> String {
        format!("{:.1},{:.1} ", self.x(x), self.y(y))
    }

    fn figure(&self, title: &str, across: &str, drawing: &str, legend: &str) -> String {
        let left = self.left;
        let text = |x: f64, y: f64, anchor, text: &str| {
            format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{}</text>", Text(text))
        };
        let mut axes = text(left.midpoint(RIGHT), HEIGHT - 5.0, "middle", across);
        for (place, label) in self.up.ticks() {
            let y = BOTTOM - (BOTTOM - TOP) * place;
            axes +=
                &format!("<path class='grid' d='M{left} {y:.1}H{RIGHT}'/>{}", text(left - 6.0, y + 4.0, "end", &label));
        }
        for (place, label) in self.across.ticks() {
            let x = left + (RIGHT - left) * place;
            axes += &format!("<path class='grid' d='M{x:.1} {BOTTOM}v5'/>{}", text(x, BOTTOM + 17.0, "middle", &label));
        }
        format!(
            "<figure>{}<svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{}'>{axes}{drawing}</svg>{legend}</figure>\n",
            element("figcaption", title),
            Text(title)
        )
    }
}

/// Curves with their bounds as bands.
pub fn curves(title: &str, across: &str, curves: &[Curve]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let frame = Frame::new(
        Axis::over(points().map(|point| point.0), spacing(curves)),
        Axis::over(points().map(|point| point.1.value), Scale::Fitting),
    );
    let (mut drawing, mut legend) = (String::new(), String::new());
    for (index, Curve { name, points }) in curves.iter().enumerate() {
        let colour = format!("style='color:var(--c{})'", index % COLOURS);
        let line: String = points.iter().map(|(x, y)| frame.point(*x, y.value)).collect();
        let above = points.iter().map(|(x, y)| frame.point(*x, y.upper));
        let band: String = above.chain(points.iter().rev().map(|(x, y)| frame.point(*x, y.lower))).collect();
        drawing +=
            &format!("<g {colour}><polygon class='band' points='{band}'/><polyline class='line' points='{line}'/>");
        for (x, y) in points.iter().filter(|_| points.len() <= MOST_MARKS) {
            let tip = element("title", &format!("{across}={}: {y:.8}", number(*x)));
            let (x, y) = (frame.x(*x), frame.y(y.value));
            drawing += &format!("<circle class='mark' cx='{x:.1}' cy='{y:.1}' r='2.6'>{tip}</circle>");
        }
        drawing += "</g>";
        if !name.is_empty() {
            legend += &format!("<span {colour}>{}</span>", Text(name));
        }
    }
    frame.figure(title, across, &drawing, &format!("<div class=legend>{legend}</div>"))
}

/// Evenly spaced points stay on a linear axis, however far they reach.
fn spacing(curves: &[Curve]) -> Scale {
    let gaps = || curves.iter().flat_map(|curve| curve.points.windows(2)).map(|pair| pair[1].0 - pair[0].0);
    if gaps().fold(0.0, f64::max) > 50.0 * gaps().fold(f64::INFINITY, f64::min) {
        Scale::Fitting
    } else if curves.iter().flat_map(|curve| &curve.points).all(|point| point.0.fract() == 0.0) {
        Scale::Whole
    } else {
        Scale::Linear
    }
}

pub fn histogram(marginal: &Marginal) -> String {
    let width = marginal.width as f64;
    let start = |bin: usize| marginal.first as f64 + bin as f64 * width;
    let frame = Frame::new(
        Axis::over([start(0) - 0.5, start(marginal.bins.len()) - 0.5].into_iter(), Scale::Whole),
        Axis::over(marginal.bins.iter().map(|bin| bin.value).chain([0.0]), Scale::Linear),
    );
    let bar = |(bin, bounds): (usize, &Bounds)| {
        let (low, high) = (start(bin), start(bin + 1) - 1.0);
        let values = if low == high { number(low) } else { format!("{} to {}", number(low), number(high)) };
        let (left, right, top) = (frame.x(low - 0.5), frame.x(high + 0.5), frame.y(bounds.value));
        format!(
            "<rect class='mark' x='{:.1}' y='{top:.1}' width='{:.1}' height='{:.1}'>{}</rect>",
            left + 0.08 * (right - left),
            0.84 * (right - left),
            BOTTOM - top,
            element("title", &format!("{values}: {bounds:.6}"))
        )
    };
    let bars: String = marginal.bins.iter().enumerate().map(bar).collect();
    let across = if marginal.kind == Type::Bool { "false (0) or true (1)" } else { "value" };
    frame.figure(&marginal.variable, across, &format!("<g style='color:var(--c0)'>{bars}</g>"), "")
}

/// The matrix, with a block the stronger the more transitions it holds.
pub fn matrix(picture: &Picture) -> String {
    let (side, most) = (picture.side, picture.counts.iter().copied().max().unwrap_or(0));
    let block = |(index, &count): (usize, &u64)| {
        let shade = 0.2 + 0.8 * (count as f64 / most as f64).sqrt();
        let (row, column, tip) = (index / side, index % side, element("title", &grouped(count)));
        format!("<rect class='mark' x='{column}' y='{row}' width='1' height='1' opacity='{shade:.2}'>{tip}</rect>")
    };
    let blocks: String = picture.counts.iter().enumerate().filter(|(_, count)| **count > 0).map(block).collect();
    format!(
        "<svg class='matrix' viewBox='0 0 {side} {side}' style='color:var(--c0)' shape-rendering='crispEdges' \
         role='img' aria-label='The blocks of the matrix'>{blocks}</svg>\n"
    )
}
