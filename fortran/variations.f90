!> Sums of powers of a field's increments, for each place.
module spde_variations
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes
   implicit none (type, external)
   private
   public :: add_increments

contains

   !> An increment is the change over `lag` frames, or the value if that is 0, combined over a
   !> place and those at `offsets` from it. With v its square times the frame's scale, and w the
   !> frame's share, `sums` gains w, v and v**2. If there are `levels` l, it also gains l, l**2 and
   !> l**4. Whatever involves a NaN is skipped. `squares` is scratch space.
   pure subroutine add_increments(places, steps, lag, offsets, values, levels, factors, scales, &
                                  shares, squares, sums)
      integer(int64), intent(in) :: places, steps, lag, offsets(2)
      real(real64), intent(in), contiguous :: values(:, :), levels(:, :)
      real(real64), intent(in) :: factors(places, 3), scales(steps), shares(steps)
      real(real64), intent(out) :: squares(places)
      real(real64), intent(inout) :: sums(places, 6)
      real(real64) :: past, v, level, totals(lanes, 3)
      integer(int64) :: t, j, k, l, done, first

      past = merge(1, 0, lag > 0)
      k = offsets(1)
      l = offsets(2)
      if (size(levels, 2) == 0 .and. places >= lanes .and. k == l) then
         do done = 0, places - 1, lanes
            ! The last vector overlaps the one before, whose places are not added twice.
            first = min(done, places - lanes)
            call sum_vector(size(values, 1, kind=int64), first, values, totals)
            sums(done + 1:first + lanes, :3) = sums(done + 1:first + lanes, :3) &
                                               + totals(done - first + 1:, :)
         end do
         return
      end if
      do t = 1, steps
         associate (old => values(:, t), new => values(:, t + lag), share => shares(t))
            !$omp simd private(v)
            do j = 1, places
               v = scales(t)*(factors(j, 1)*(new(j) - past*old(j)) &
                              + factors(j, 2)*(new(j + k) - past*old(j + k)) &
                              + factors(j, 3)*(new(j + l) - past*old(j + l)))**2
               squares(j) = v
               sums(j, 1) = sums(j, 1) + unless_nan(share, v)
               sums(j, 2) = sums(j, 2) + unless_nan(v, v)
               sums(j, 3) = sums(j, 3) + unless_nan(v, v)**2
            end do
         end associate
         if (size(levels, 2) == 0) cycle
         !$omp simd private(level)
         do j = 1, places
            level = unless_nan(levels(j, t)*shares(t), squares(j))
            sums(j, 4) = sums(j, 4) + level
            sums(j, 5) = sums(j, 5) + level**2
            sums(j, 6) = sums(j, 6) + level**4
         end do
      end do
   contains
      !> The usual case, of at most two nodes in space, with the sums in registers.
      pure subroutine sum_vector(width, start, u, results)
         integer(int64), intent(in) :: width, start
         real(real64), intent(in) :: u(width, steps + lag)
         real(real64), intent(out) :: results(lanes, 3)
         real(real64), dimension(lanes) :: own, next, counts, seconds, fourths
         real(real64) :: square
         integer(int64) :: frame, lane, i

         own = factors(start + 1:start + lanes, 1)
         next = factors(start + 1:start + lanes, 2)
         counts = 0
         seconds = 0
         fourths = 0
         do frame = 1, steps
            !$omp simd private(i, square)
            do lane = 1, lanes
               i = start + lane
               square = scales(frame)*(own(lane)*(u(i, frame + lag) - past*u(i, frame)) &
                                       + next(lane)*(u(i + k, frame + lag) &
                                                     - past*u(i + k, frame)))**2
               counts(lane) = counts(lane) + unless_nan(shares(frame), square)
               seconds(lane) = seconds(lane) + unless_nan(square, square)
               fourths(lane) = fourths(lane) + unless_nan(square, square)**2
            end do
         end do
         results(:, 1) = counts
         results(:, 2) = seconds
         results(:, 3) = fourths
      end subroutine sum_vector
   end subroutine add_increments

   !> `value`, or 0 if `test` is NaN. It works on the bits, as a comparison would not vectorise.
   pure real(real64) function unless_nan(value, test)
      real(real64), intent(in) :: value, test
      integer(int64), parameter :: least_nan = shiftl(2047_int64, 52) + 1
      integer(int64) :: mask

      mask = -shiftr(iand(transfer(test, mask), huge(mask)) - least_nan, 63)
      unless_nan = transfer(iand(transfer(value, mask), mask), value)
   end function unless_nan

end module spde_variations
