package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// series is repeated measurements. What is asked of an empty one is NaN.
type series []float64

func (s *series) add(value float64) { *s = append(*s, value) }

func (s series) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	place, part := math.Modf(q * float64(len(s)-1))
	return sorted[int(place)]*(1-part) + sorted[min(int(place)+1, len(s)-1)]*part
}

func (s series) median() float64 { return s.quantile(0.5) }
func (s series) most() float64   { return s.quantile(1) }

// over is the ratio of the medians.
func (s series) over(other series) float64 { return s.median() / other.median() }

// String gives the median, and half the range as a share of it.
func (s series) String() string {
	if len(s) < 2 || s.median() == 0 {
		return figure(s.median())
	}
	return fmt.Sprintf("%s ±%.0f%%", figure(s.median()), 50*(s.most()-s.quantile(0))/s.median())
}

// figure has about three digits that matter.
func figure(value float64) string {
	switch {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return "-"
	case value >= 10_000:
		return humanize.Comma(int64(math.Round(value/100) * 100))
	case value >= 100 || value == math.Trunc(value):
		return humanize.Comma(int64(math.Round(value)))
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}

// report prints Markdown tables as they are measured, and keeps the targets for the end.
type report struct {
	out     io.Writer
	targets [][]string
	prefix  string // of each target
}

func (r *report) table(title string, columns ...string) {
	fmt.Fprintf(r.out, "\n### %s\n\n", title)
	r.row(columns...)
	fmt.Fprintf(r.out, "%s|\n", strings.Repeat("|---", len(columns)))
}

func (r *report) row(cells ...string) { fmt.Fprintf(r.out, "| %s |\n", strings.Join(cells, " | ")) }

func (r *report) atLeast(what string, measured, target float64) {
	r.checkTarget(what, fmt.Sprint("≥ ", target), measured >= target, measured)
}

func (r *report) atMost(what string, measured, target float64) {
	r.checkTarget(what, fmt.Sprint("≤ ", target), measured <= target, measured)
}

// eitherAtLeast judges a target that has two ways to be met. It is missed only if both were measured.
func (r *report) eitherAtLeast(what string, first, firstTarget, second, secondTarget float64) {
	r.checkTarget(what, fmt.Sprint("≥ ", firstTarget, " or ≥ ", secondTarget), first >= firstTarget || second >= secondTarget, first, second)
}

func (r *report) checkTarget(what, target string, met bool, measured ...float64) {
	verdict := "**missed**"
	switch {
	case met:
		verdict = "met"
	case slices.ContainsFunc(measured, math.IsNaN):
		verdict = "not measured"
	}
	var figures []string
	for _, value := range measured {
		figures = append(figures, figure(value))
	}
	r.targets = append(r.targets, []string{r.prefix + what, target, strings.Join(figures, " and "), verdict})
}

func (r *report) printTargets() {
	r.table("Targets", "Measure", "Target", "Measured", "Result")
	for _, target := range r.targets {
		r.row(target...)
	}
}
