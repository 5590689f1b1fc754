package winservice

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
)

// While it starts or drains, the service reports progress so often, and promises the next report within the hint.
const (
	progressInterval = time.Second
	progressHint     = 15 * time.Second
)

// IsService reports whether the service manager has started this process.
func IsService() bool {
	is, _ := svc.IsWindowsService() // if that cannot be told, it is none
	return is
}

// Run answers the service manager until the program has ended.
func Run(format LogFormat, program Program) error {
	err := svc.Run("", handler{format, program}) // a process with one service need not name it
	if errors.Is(err, windows.ERROR_FAILED_SERVICE_CONTROLLER_CONNECT) {
		return errors.New("only the service manager can start the bridge with --service")
	} else if err != nil {
		return fmt.Errorf("connect to the service manager: %w", err)
	}
	return nil
}

type handler struct {
	format  LogFormat
	program Program
}

// Execute implements svc.Handler. The first argument is the service's name.
func (h handler) Execute(args []string, requests <-chan svc.ChangeRequest, reports chan<- svc.Status) (ownCode bool, code uint32) {
	log, closeLog, err := openEventLog(args[0], h.format)
	if err != nil {
		return false, uint32(windows.ERROR_EVENTLOG_CANT_START)
	}
	defer closeLog()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	started, reloads, ended := make(chan struct{}), make(chan struct{}, 1), make(chan int)
	session := Session{Log: log, Reloads: reloads, Started: sync.OnceFunc(func() { close(started) })}
	go func() { ended <- h.program(ctx, session) }()

	progress := time.NewTicker(progressInterval)
	defer progress.Stop()
	status := pending(svc.StartPending)
	for awaited := started; ; {
		reports <- status
		var tick <-chan time.Time
		if status.State != svc.Running {
			tick = progress.C
		}
		select {
		case <-tick:
			status.CheckPoint++
		case <-awaited:
			// Preshutdown comes while MSMQ and the network still run, and is waited for.
			awaited, status = nil, svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptPreShutdown | svc.AcceptParamChange}
		case code := <-ended:
			return code != 0, uint32(code)
		case request := <-requests:
			switch request.Cmd {
			case svc.Stop, svc.PreShutdown:
				stop()
				awaited, status = nil, pending(svc.StopPending)
			case svc.ParamChange:
				select {
				case reloads <- struct{}{}:
				default: // one is due already
				}
			default: // an interrogation gets the status
			}
		}
	}
}

func pending(state svc.State) svc.Status {
	return svc.Status{State: state, CheckPoint: 1, WaitHint: uint32(progressHint.Milliseconds())}
}
