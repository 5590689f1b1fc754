package migrate

import "fmt"

// Verdict says whether all of a queue's messages are accounted for.
type Verdict string

// The verdicts.
const (
	OK       Verdict = "ok"
	Failed   Verdict = "failed"   // messages are waiting, parked or lost
	Unproven Verdict = "unproven" // the evidence does not tell
)

// Report is the verdict on one queue.
type Report struct {
	Queue   string  `json:"queue"`
	Verdict Verdict `json:"verdict"`
	OK      bool    `json:"ok"`
	Account
	Routes []Account `json:"routes"`

	Waiting     map[string]int64 `json:"waiting"` // in each stand-in, or connectors.Unknown
	DeadLetters int64            `json:"dead_letters"`
	Home        *HomeCheck       `json:"home,omitempty"` // nil if the journal has no delivery to it

	Problems []string `json:"problems,omitempty"`
	Doubts   []string `json:"doubts,omitempty"` // what could not be proved, and what would settle it
	Notes    []string `json:"notes,omitempty"`
}

// HomeCheck says what has become of the messages that were delivered to the home.
type HomeCheck struct {
	Found    int64 `json:"found"`    // by its body, or else by the broker's count
	Consumed int64 `json:"consumed"` // by the broker's count
	Missing  int64 `json:"missing"`
	Unknown  int64 `json:"unknown,omitempty"`
}

func (r *Report) setVerdict() {
	switch {
	case len(r.Problems) > 0:
		r.Verdict = Failed
	case len(r.Doubts) > 0:
		r.Verdict = Unproven
	default:
		r.Verdict, r.OK = OK, true
	}
}

func (r *Report) problem(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

func (r *Report) doubt(format string, args ...any) {
	r.Doubts = append(r.Doubts, fmt.Sprintf(format, args...))
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
