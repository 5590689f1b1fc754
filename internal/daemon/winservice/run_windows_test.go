package winservice

import (
	"context"
	"io"
	"log/slog"
	"testing"

	"golang.org/x/sys/windows/svc"
)

func TestTheServiceManagerIsAnsweredThroughAReloadAndAShutdown(t *testing.T) {
	requests, reports, exit, proceed := make(chan svc.ChangeRequest), make(chan svc.Status), make(chan uint32), make(chan struct{})
	h := handler{
		format: func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) },
		program: func(ctx context.Context, session Session) int {
			<-proceed
			session.Started()
			<-session.Reloads
			<-ctx.Done()
			<-proceed
			return 3
		},
	}
	go func() {
		_, code := h.Execute([]string{DefaultName}, requests, reports)
		exit <- code
	}()
	await := func(state svc.State, checkPoint uint32) {
		for status := range reports {
			if status.State == state && status.CheckPoint >= checkPoint {
				return
			}
		}
	}
	await(svc.StartPending, 2) // a slow start shows progress, as does a slow drain
	proceed <- struct{}{}
	await(svc.Running, 0)
	requests <- svc.ChangeRequest{Cmd: svc.ParamChange}
	await(svc.Running, 0)
	requests <- svc.ChangeRequest{Cmd: svc.PreShutdown}
	await(svc.StopPending, 2)
	proceed <- struct{}{}
	for {
		select {
		case <-reports:
		case code := <-exit:
			if code != 3 {
				t.Errorf("the exit code is %d", code)
			}
			return
		}
	}
}
