package connectors

import (
	"context"
	"time"
)

// Surveyor is a System that can be retired: it shows what still uses it, and removes what the bridge has left there.
type Surveyor interface {
	// Traffic describes each queue, back to since if it can. Where a broker's statistics lag, it waits
	// until they reach the moment of the call. Where there are none, the error is errors.ErrUnsupported.
	Traffic(ctx context.Context, queues []Address, since time.Time) ([]Traffic, error)

	// Survey describes all but the known queues, and changes nothing. It waits as Traffic does.
	// Where the settings do not allow a listing, the error is errors.ErrUnsupported.
	Survey(ctx context.Context, known []Address, since time.Time) (Survey, error)

	// RemoveLeftovers deletes all that the bridge has made for itself, and names it. It keeps
	// a queue that holds a message or has a reader, and the error then says so.
	RemoveLeftovers(ctx context.Context, dryRun bool) (removed []string, err error)

	// Unsubscribe deletes a TopicSettings.Subscription, with the events that wait there. A missing one is no error.
	Unsubscribe(ctx context.Context, subscription Address) error
}

// TrafficOf fails with errors.ErrUnsupported, unless the system is a Surveyor.
func TrafficOf(ctx context.Context, system System, queues []Address, since time.Time) ([]Traffic, error) {
	if s, ok := system.(Surveyor); ok {
		return s.Traffic(ctx, queues, since)
	}
	return nil, cannot("tell when a queue last had a message")
}

// SurveyOf fails with errors.ErrUnsupported, unless the system is a Surveyor.
func SurveyOf(ctx context.Context, system System, known []Address, since time.Time) (Survey, error) {
	if s, ok := system.(Surveyor); ok {
		return s.Survey(ctx, known, since)
	}
	return Survey{}, cannot("list its queues")
}

// Traffic is what a broker's own records prove. Either time is zero where they prove nothing.
type Traffic struct {
	Last       time.Time // there was a message then, or later
	QuietSince time.Time // there has been none since

	// Advice says what would make the broker prove more: "set management_url".
	Advice string
}

// Survey is what a system holds besides the queues that its caller knows.
type Survey struct {
	Queues  []SurveyedQueue
	Clients []Client // connected now, the bridge left out

	// Unsettled has, by their Keys, what is held of the known queues by readers that Inspect does not see.
	Unsettled map[string]int64

	// Unseen has a sentence for each kind of use that the login may not see, with what to do.
	Unseen []string

	// NoHistory, if set, says what to do because LastUsed and Published may miss recent use.
	NoHistory string

	// Notes are about what is no part of the system, but may go with its broker.
	Notes []string
}

// SurveyedQueue is a queue that a Survey has found.
type SurveyedQueue struct {
	Name string
	Own  bool // the bridge made it for itself

	// Err is why Info is not known. With ErrBusy, an application keeps the queue to itself.
	Err  error
	Info QueueInfo

	LastUsed time.Time // it was written or read then, or later; zero if not known
	Feeds    []string  // the Keys of the queues that its messages reach by themselves, as when they expire

	// RecordedSince is set if the broker's records of its use do not reach back as far as was asked.
	RecordedSince time.Time
}

// Client is an application's connection.
type Client struct {
	Name          string
	Published     Traffic
	Subscriptions []string // those that belong to no queue
}
