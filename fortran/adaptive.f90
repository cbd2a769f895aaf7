!> The loop over time for equations on a grid. Each replication chooses its own sub-steps.
!>
!> A sub-step at `level` is dt / 2**level. Its length is chosen before its noise is drawn, as Ito's
!> integral needs. All that a replication remembers is in its arguments, so its path does not
!> depend on its neighbours, or on how calls divide a run.
module spde_adaptive
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_drift, only: ask, has_failed
   use spde_field_step, only: equation, take_field_step, geometric, columns
   use spde_random, only: lanes, stream_size, fill_normals
   implicit none (type, external)
   private
   public :: run_pack

   integer(int64), parameter :: deepest = 40, whole = 2_int64**deepest, most_tries = 2_int64**23
   !> A clock holds whole steps, ticks of dt / `whole`, the level, the tries within this step, the
   !> tries in all, the phase, and the frames that have been summed.
   integer(int64), parameter :: steps = 1, ticks = 2, level = 3, tries = 4, work = 5, phase = 6
   integer(int64), parameter :: tallied = 7
   !> While `probing`, steps only find a level, and are thrown away.
   integer(int64), parameter :: probing = 0, running = 1, failed = 2
   !> A step with this much excess is taken again. That is too rare to bias the noise.
   real(real64), parameter :: rejected = 64, coarsened = 0.2_real64

contains

   !> Advance the replications of one pack to step `last`, for at most `budget` tries.
   !>
   !> `states` are (mode, [u, shock since the last frame, Brownian increment still to come], path).
   !> With twelve more columns they also hold the `tally` of `add_frame`, for additive noise.
   !> `given`, if it has columns, holds each step's increment over the root of dt. Each `every`-th
   !> state and the `final` one go to `kept`, and their shocks to `shocks` if that has room.
   !> Python fills a level's table when asked, and sets its `floors`: the excess of its noise alone.
   subroutine run_pack(e, m, n, dt, last, final, every, budget, origins, clocks, streams, states, &
                       given, places, kept, shocks, tables, floors, table, z, u, scratch, tally)
      type(equation), intent(in) :: e
      integer(int64), intent(in) :: m, n, last, final, every, budget, places(:)
      real(real64), intent(in) :: dt, origins(:), given(:, :)
      integer(int64), intent(inout) :: clocks(:, :), streams(stream_size, size(origins))
      real(real64), intent(inout), contiguous :: states(:, :, :), kept(:, :, :), shocks(:, :, :)
      real(real64), intent(inout), volatile :: tables(m, columns, 0:deepest), floors(0:deepest)
      real(real64), intent(inout) :: table(n/m, m, columns), z(n/m, m, 2), u(n/m, m, 4)
      real(real64), intent(inout) :: scratch(m, 2, n/m), tally(lanes, size(states, 2) - 3, n/lanes)
      integer(int64), parameter :: shock = 3, summed = 4
      real(real64) :: lengths(n/m), excess(lanes)
      integer(int64) :: loaded(n/m), count, draws, try, path, now
      logical :: active(n/m), taken(n/m)

      count = size(origins, kind=int64)
      draws = merge(2, 1, e%noise == geometric)
      u = 0
      table = 0
      scratch = 0
      do path = 1, count
         u(path, :, 1) = states(:, 1, path)
         u(path, :, summed) = states(:, 2, path)
      end do
      call move_tally(storing=.false.)
      loaded = -1
      lengths = 0
      active = .false.
      now = 1
      do try = 1, budget
         active(:count) = clocks(steps, :) < last .and. clocks(phase, :) /= failed
         if (.not. any(active)) exit
         do path = 1, count
            if (active(path)) call prepare(clocks(:, path))
         end do
         if (n > m) then
            call interleave(m, draws, scratch, z)
            call take_field_step(e, n, table, lengths, z, u(:, :, now), u(:, :, 3 - now), &
                                 u(:, :, shock), excess)
         else
            call take_field_step(e, n, table, lengths, scratch, u(:, :, now), u(:, :, 3 - now), &
                                 u(:, :, shock), excess)
         end if
         if (has_failed(e%terms)) exit
         if (size(tally) > 0) call tally_frames()
         taken = .false.
         do path = 1, count
            if (active(path)) call judge(clocks(:, path), excess(path), floors(loaded(path)), &
                                         e%adaptive /= 0, taken(path))
         end do
         call commit()
      end do
      do path = 1, count
         states(:, 1, path) = u(path, :, now)
         states(:, 2, path) = u(path, :, summed)
      end do
      call move_tally(storing=.true.)
   contains
      !> A row's sums lie together, as twelve arrays a power of two apart would share a cache set.
      subroutine move_tally(storing)
         logical, intent(in) :: storing
         integer(int64) :: row, l, mode, own

         if (size(tally) == 0) return
         if (.not. storing) tally = 0
         do row = 1, n/lanes
            do l = 1, merge(lanes, count, n == m)
               mode = merge((row - 1)*lanes + l, row, n == m)
               own = merge(1_int64, l, n == m)
               if (storing) then
                  states(mode, 4:, own) = tally(l, :, row)
               else
                  tally(l, :, row) = states(mode, 4:, own)
               end if
            end do
         end do
      end subroutine move_tally

      subroutine prepare(clock)
         integer(int64), intent(in) :: clock(:)
         real(real64) :: share, left

         if (loaded(path) /= clock(level)) then
            loaded(path) = clock(level)
            if (floors(clock(level)) < 0) call ask(e%terms, clock(level))
            table(path, :, :) = tables(:, :, clock(level))
            lengths(path) = scale(dt, -clock(level))
         end if
         e%terms%times(path) = origins(path) + dt*(clock(steps) + real(clock(ticks), real64)/whole)
         call fill_normals(streams(:, path), draws*m/lanes, scratch(:, :, path))
         if (size(given, 2) == 0) return
         ! A Brownian bridge to the given increment.
         if (clock(ticks) == 0) states(:, 3, path) = given(:, clock(steps) + 1)
         share = lengths(path)/dt
         left = real(whole - clock(ticks), real64)/whole
         scratch(:, 1, path) = sqrt(share)/left*states(:, 3, path) &
                               + sqrt(1 - share/left)*scratch(:, 1, path)
      end subroutine prepare

      !> The step has just found the drift at its start, which may be a frame.
      subroutine tally_frames()
         real(real64) :: is_frame(lanes), is_step(lanes)

         is_frame = 0
         is_step = 0
         do path = 1, count
            if (.not. active(path) .or. clocks(steps, path) /= clocks(tallied, path)*every) cycle
            is_frame(path) = 1
            is_step(path) = min(clocks(tallied, path), 1_int64)
            clocks(tallied, path) = clocks(tallied, path) + 1
         end do
         if (n == m) is_frame = is_frame(1)
         if (n == m) is_step = is_step(1)
         if (any(is_frame > 0)) call add_frame(e%threads, n/lanes, is_frame, is_step, &
                                               u(:, :, now), e%stages(:n), tally)
      end subroutine tally_frames

      subroutine commit()
         integer(int64) :: frame

         now = 3 - now
         do path = 1, count
            if (.not. taken(path)) then
               u(path, :, now) = u(path, :, 3 - now)
               cycle
            end if
            if (size(given, 2) > 0) then
               states(:, 3, path) = states(:, 3, path) - sqrt(lengths(path)/dt)*scratch(:, 1, path)
            end if
            if (size(shocks) > 0) u(path, :, summed) = table(path, :, 1)*u(path, :, summed) &
                                                       + u(path, :, shock)
            if (clocks(ticks, path) > 0 .or. size(kept) == 0) cycle
            if (mod(clocks(steps, path), every) > 0 .and. clocks(steps, path) < final) cycle
            frame = (clocks(steps, path) + every - 1)/every + 1
            kept(:, frame, path) = u(path, places, now)
            if (size(shocks) == 0) cycle
            shocks(:, frame, path) = u(path, places, summed)
            u(path, :, summed) = 0
         end do
      end subroutine commit
   end subroutine run_pack

   !> `tally` holds the last frame's u and drift N, and then the sums of the products of
   !> [change in u, u, N, change in N], in the order (1,1), (1,2), ..., (2,2), ...
   subroutine add_frame(threads, rows, is_frame, is_step, u, drift, tally)
      integer(int64), intent(in) :: threads, rows
      real(real64), intent(in) :: is_frame(lanes), is_step(lanes)
      real(real64), intent(in) :: u(lanes, rows), drift(lanes, rows)
      real(real64), intent(inout) :: tally(lanes, 12, rows)
      real(real64) :: a, b, c, d, x, y
      integer(int64) :: row, l

      !$omp parallel do schedule(static) num_threads(threads)
      do row = 1, rows
         !$omp simd private(a, b, c, d, x, y)
         do l = 1, lanes
            ! Loading first avoids masked loads, which are slow.
            x = u(l, row)
            y = drift(l, row)
            b = tally(l, 1, row)
            c = tally(l, 2, row)
            x = merge(x, b, is_frame(l) > 0)
            y = merge(y, c, is_frame(l) > 0)
            a = is_step(l)*(x - tally(l, 1, row))
            b = is_step(l)*tally(l, 1, row)
            c = is_step(l)*tally(l, 2, row)
            d = is_step(l)*(y - tally(l, 2, row))
            tally(l, 1, row) = x
            tally(l, 2, row) = y
            tally(l, 3, row) = tally(l, 3, row) + a*a
            tally(l, 4, row) = tally(l, 4, row) + a*b
            tally(l, 5, row) = tally(l, 5, row) + a*c
            tally(l, 6, row) = tally(l, 6, row) + a*d
            tally(l, 7, row) = tally(l, 7, row) + b*b
            tally(l, 8, row) = tally(l, 8, row) + b*c
            tally(l, 9, row) = tally(l, 9, row) + b*d
            tally(l, 10, row) = tally(l, 10, row) + c*c
            tally(l, 11, row) = tally(l, 11, row) + c*d
            tally(l, 12, row) = tally(l, 12, row) + d*d
         end do
      end do
   end subroutine add_frame

   pure subroutine interleave(m, draws, lines, packed)
      integer(int64), intent(in) :: m, draws
      real(real64), intent(in) :: lines(m, 2, lanes)
      real(real64), intent(inout) :: packed(lanes, m, 2)
      integer(int64) :: draw, k

      do draw = 1, draws
         !$omp simd
         do k = 1, m
            packed(:, k, draw) = lines(k, draw, :)
         end do
      end do
   end subroutine interleave

   !> Take the step or not, and choose the next level.
   pure subroutine judge(clock, of_step, of_noise, adaptive, taken)
      integer(int64), intent(inout) :: clock(:)
      real(real64), intent(in) :: of_step, of_noise
      logical, intent(in) :: adaptive
      logical, intent(out) :: taken
      real(real64) :: excess

      ! A step that gave NaN counts as far too long.
      excess = merge(max(of_step, of_noise), 256.0_real64, of_step < 256)
      taken = excess < rejected .and. (clock(phase) == running .or. .not. adaptive)
      clock(tries) = clock(tries) + 1
      clock(work) = clock(work) + 1
      if (taken) then
         clock(ticks) = clock(ticks) + shiftr(whole, clock(level))
         if (clock(ticks) == whole) then
            clock(steps) = clock(steps) + 1
            clock(ticks) = 0
            clock(tries) = 0
         end if
      end if
      if (excess > 1) then
         clock(level) = clock(level) + (exponent(min(excess, 256.0_real64)) + 1)/2
      else
         clock(phase) = running
         if (taken .and. excess < coarsened .and. clock(level) > 0) then
            if (trailz(clock(ticks)) > deepest - clock(level)) clock(level) = clock(level) - 1
         end if
      end if
      if (clock(level) > merge(deepest, 0_int64, adaptive) .or. clock(tries) > most_tries) then
         clock(phase) = failed
      end if
   end subroutine judge

end module spde_adaptive
