package main

import (
	"bytes"
	"fmt"
	"strings"
)

const (
	panelWidth, panelHeight = 320.0, 190.0
	headingHeight           = 36.0

	// The space around a panel's line.
	sideMargin, topMargin, bottomMargin = 32.0, 48.0, 46.0
)

// plot draws a row of panels for each sweep, with a column for each measure. A column has one scale, from zero.
func plot(title string, sweeps []sweep) []byte {
	var svg bytes.Buffer
	width, height := panelWidth*float64(len(measures)), headingHeight+panelHeight*float64(len(sweeps))
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" viewBox="0 0 %[1]g %[2]g" `+
		`font-family="sans-serif" font-size="11" text-anchor="middle" fill="#24292f">`+"\n", width, height)
	fmt.Fprintf(&svg, `<title>%s</title><rect width="100%%" height="100%%" fill="#fff"/>`+"\n", title)
	fmt.Fprintf(&svg, `<text x="%g" y="24" font-size="15" font-weight="bold">%s</text>`+"\n", width/2, title)
	for column, measure := range measures {
		highest := 1e-9
		for _, s := range sweeps {
			for _, p := range s.points {
				highest = max(highest, measure.of(p))
			}
		}
		for row, s := range sweeps {
			fmt.Fprintf(&svg, `<g transform="translate(%g %g)">`+"\n", panelWidth*float64(column), headingHeight+panelHeight*float64(row))
			fmt.Fprintf(&svg, `<text x="%g" y="18" font-size="12" font-weight="bold">%s</text>`+"\n", panelWidth/2, measure.title)
			drawLine(&svg, s, measure.of, highest)
			svg.WriteString("</g>\n")
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func drawLine(svg *bytes.Buffer, s sweep, of func(point) float64, highest float64) {
	const floor, ink = panelHeight - bottomMargin, "#0b62c4"
	fmt.Fprintf(svg, `<path d="M%g %gH%g" stroke="#8c959f"/>`, sideMargin/2, floor, panelWidth-sideMargin/2)
	fmt.Fprintf(svg, `<text x="%g" y="%g" font-family="monospace" font-size="12">%s</text>`+"\n", panelWidth/2, floor+32, s.setting)
	var line []string
	for i, p := range s.points {
		x := sideMargin + (panelWidth-2*sideMargin)*float64(i)/float64(len(s.points)-1)
		y := floor - (floor-topMargin)*of(p)/highest
		line = append(line, fmt.Sprintf("%.1f,%.1f", x, y))
		fmt.Fprintf(svg, `<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, x, y, ink)
		fmt.Fprintf(svg, `<text x="%.1f" y="%.1f" font-size="10" fill="%s">%s</text>`, x, y-10, ink, figure(of(p)))
		fmt.Fprintf(svg, `<text x="%.1f" y="%g">%s</text>`+"\n", x, floor+15, s.values[i])
	}
	fmt.Fprintf(svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`+"\n", strings.Join(line, " "), ink)
}
