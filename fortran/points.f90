!> Values at the interior nodes of a lattice, from a field's first sine modes.
module spde_points
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes, stream_size, fill_normals
   implicit none (type, external)
   private
   public :: fold_frames, transform_frames

   !> Frames that share each load of the sines.
   integer(int64), parameter :: tile = 8

contains

   !> On a lattice of `cells`, modes 2 l cells + m and 2 l cells - m are mode m and its negative.
   !> Sum each such class, with a normal draw times `spreads` and `scales` for its other modes.
   pure subroutine fold_frames(cells, modes, n, steps, frames, spreads, scales, stream, classes)
      integer(int64), intent(in) :: cells, modes, n, steps
      real(real64), intent(in) :: frames(modes, steps), spreads(n), scales(steps)
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(out) :: classes(n, steps)
      integer(int64) :: first, t, base, m

      do first = 1, steps, tile
         call fill_normals(stream, min(tile, steps - first + 1)*n/lanes, classes(:, first:))
         do t = first, min(first + tile - 1, steps)
            classes(:, t) = classes(:, t)*spreads*scales(t)
            do base = 0, modes - 1, 2*cells
               do m = 1, min(cells - 1, modes - base)
                  classes(m, t) = classes(m, t) + frames(base + m, t)
               end do
               do m = max(1_int64, base + 2*cells - modes), cells - 1
                  classes(m, t) = classes(m, t) - frames(base + 2*cells - m, t)
               end do
            end do
         end do
      end do
   end subroutine fold_frames

   !> The sine transform of a small lattice, on which products beat the FFT. `sines` holds the
   !> nodes of its left half, whose mirror images differ only in the sign of the even classes.
   !> `places` picks from the left half followed by the mirrored half.
   pure subroutine transform_frames(n, groups, points, steps, classes, sines, places, weights, &
                                    nodes, values)
      integer(int64), intent(in) :: n, groups, points, steps, places(points)
      real(real64), intent(in) :: classes(n, steps), sines(lanes, n, groups), weights(points)
      real(real64), intent(out) :: nodes(2*lanes*groups, tile), values(points, steps)
      real(real64) :: odd(lanes, tile), even(lanes, tile)
      integer(int64) :: first, group, left, right, m, t, lane, frame(tile)

      do first = 0, steps - 1, tile
         frame = [(min(first + t, steps), t=1, tile)]
         do group = 1, groups
            odd = 0
            even = 0
            do m = 1, n, 2
               !GCC$ unroll 8
               do t = 1, tile
                  !$omp simd
                  do lane = 1, lanes
                     odd(lane, t) = odd(lane, t) + sines(lane, m, group)*classes(m, frame(t))
                     even(lane, t) = even(lane, t) &
                                     + sines(lane, m + 1, group)*classes(m + 1, frame(t))
                  end do
               end do
            end do
            left = (group - 1)*lanes
            right = left + groups*lanes
            nodes(left + 1:left + lanes, :) = odd + even
            nodes(right + 1:right + lanes, :) = odd - even
         end do
         do t = 1, min(tile, steps - first)
            values(:, first + t) = weights*nodes(places, t)
         end do
      end do
   end subroutine transform_frames

end module spde_points
