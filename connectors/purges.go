package connectors

import "context"

// PurgeRecorder is a System whose counts cannot tell a purged message from one that was consumed. It must be
// told to keep the record from which Counters.Purged comes.
type PurgeRecorder interface {
	// RecordPurges begins that record for all of the system's queues, unless it exists.
	RecordPurges(ctx context.Context, dryRun bool) (Change, error)
}

// PurgeRecorderOf reports false unless the system is one, and the address stores messages.
func PurgeRecorderOf(system System, address Address) (PurgeRecorder, bool) {
	recorder, ok := system.(PurgeRecorder)
	return recorder, ok && !address.Traits().Volatile
}
